"""What a run found and did."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

ProblemKind = Literal["missing", "refused", "illegal", "failed", "lost", "blocked"]


@dataclass(kw_only=True)
class Problem:
    """Nodes of one operator that could not be rewritten, all for the same reason."""

    operator: str
    kind: ProblemKind
    """`missing`: no rule. `refused`: the rule cannot be exact. `failed`: the rule raised an exception.
    `illegal`: the node is valid, but the target does not take it and it cannot be lowered.
    `lost`: the exporter dropped what a rule would need.
    `blocked`: not judged, as an earlier node is unresolved."""
    reason: str
    node: str
    """The name of the first such node."""
    arguments: str
    """Its operand types and attributes."""
    count: int = 1
    skeleton: str = ""
    """If no rule serves them, Python source for one, with a signature that takes them all."""


@dataclass(kw_only=True)
class Report:
    ok: bool = False
    """Whether the run finished with a fully legal model."""
    error: str | None = None
    rewritten: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """For each valid operator that was rewritten, why the target does not take its first node."""
    decomposed: dict[str, int] = field(default_factory=dict)
    """The operators without a rule that `export` replaced by those that PyTorch makes them of."""
    kept: dict[str, int] = field(default_factory=dict)
    extensions: dict[str, int] = field(default_factory=dict)
    """The result's nodes that are onnxruntime's own, or of an optional domain such as `ai.onnx.ml`."""
    simplified: dict[str, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    target: str | None = None
    opset_before: int | None = None
    opset: int | None = None
    ir_version_before: int | None = None
    ir_version: int | None = None
    nodes_before: int | None = None
    nodes_after: int | None = None
    operators_before: dict[str, int] = field(default_factory=dict)
    operators_after: dict[str, int] = field(default_factory=dict)
    """Those nodes by operator."""
    bytes_before: int | None = None
    bytes_after: int | None = None
    weights_file: str | None = None
    """The name of the file beside the output that holds its weights, if there is one."""
    outputs: dict[str, str] = field(default_factory=dict)
    domain: list[str] = field(default_factory=list)
    """What each guard demands of the inputs. On any others the model fails."""
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps({"format": 1, **asdict(self)}, indent=2) + "\n"
