"""One equalizer per file, named after the model with underscores for hyphens.

A file defines one `EqualizerSettings` subclass and `build_model(settings, signal)`. Only that
function imports PyTorch, so reading settings does not load it.
"""

import pkgutil

MODEL_MODULES = {
    module.name.replace("_", "-"): f"{__name__}.{module.name}"
    for module in pkgutil.iter_modules(__path__)
}
