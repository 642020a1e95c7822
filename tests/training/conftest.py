import pytest

from hwnleq.dsp.receive import receive
from hwnleq.link.settings import LinkSettings
from hwnleq.link.simulate import simulate


@pytest.fixture(scope="session")
def fiber():
    link = LinkSettings(symbols=2**14, power_dbm=3, linewidth_hz=0)
    return receive(simulate("fiber-375km", link, seed=5))
