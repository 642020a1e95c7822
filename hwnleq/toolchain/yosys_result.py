"""What Yosys made of the generated Verilog."""

from pydantic import BaseModel

from hwnleq.targets.resources import ResourceRow, Usage


class YosysResult(BaseModel):
    row: ResourceRow
    # By node name, all lanes. With "stream" (ports and control) they add up to `row`.
    layers: dict[str, Usage]
    mode: str  # Yosys' version and command, on which the counts depend
    # The most carry chains and multipliers in series between two registers, and where.
    stage_depth: int | None = None
    deepest_module: str | None = None
