"""What the command prints."""

from collections import Counter
from collections.abc import Sequence

from ..report import Report
from ..text import count, printable, table

_MAX_SKELETONS = 5


def of_run(report: Report, output: str | None, verbose: bool) -> str:
    lines = _moves(report)
    lines += _operators("Rewrote" if output else "Rules cover", report.rewritten, report.reasons)
    lines += _operators("Kept for your runtime:", report.kept, {})
    lines += _extensions(report.extensions)
    if report.problems:
        from ..passes.problems import explain

        lines += explain(report.problems, advise=report.nodes_after is None).split("\n")
    if not lines:
        lines = [f"{report.target} takes every node." if report.target else "Every node is standard already."]
    if report.nodes_after is None:
        return "\n".join(lines)
    from rich.filesize import decimal

    sizes = f"{decimal(report.bytes_before or 0)} -> {decimal(report.bytes_after or 0)}"
    rows = [("nodes", f"{report.nodes_before:,} -> {report.nodes_after:,}"), ("size", sizes)]
    rows += [("weights", report.weights_file)] if report.weights_file else []
    rows += _listed("outputs", [f"{name}: {kind}" for name, kind in report.outputs.items()], verbose)
    rows += _listed("domain", report.domain, verbose)
    if verbose or not report.rewritten:
        steps = [f"{what} x{times}" for what, times in report.simplified.items()]
        rows += _listed("simplified", steps, verbose)
    rows += _listed("checked", report.checked, True)
    rows += _listed("not checked", report.not_checked, True)
    opset = f" (opset {report.opset})" if report.opset else ""
    heading = f"Wrote {output}" if output else "Nothing was written; name an output file to save the result"
    lines += [*_before_and_after(report, verbose), printable(heading + opset), *table(rows)]
    return "\n".join([*lines, *(f"hint: {hint}" for hint in report.hints)])


def skeletons(report: Report) -> str:
    """Unindented, so that they can be pasted into a file."""
    texts = list(dict.fromkeys(problem.skeleton for problem in report.problems if problem.skeleton))
    more = f"\n# --report has {len(texts) - _MAX_SKELETONS} more." if len(texts) > _MAX_SKELETONS else ""
    return (
        "\n".join(["\n# To start from, in a file for --rules:", *texts[:_MAX_SKELETONS]]) + more
        if texts
        else ""
    )


def rule_list(sources: Sequence[str]) -> str:
    from ..engine.packs import load_rules

    rules = load_rules(sources)
    rows = []
    for operator in sorted(rules.rules, key=lambda name: ("::" not in name, name)):
        served = rules.rules[operator]
        for rule in dict.fromkeys(served.values()):
            overloads = " ".join(f".{name}" for name in served if name and served[name] is rule)
            rows.append((operator, rule.pack, rule.summary + f" ({overloads})" * bool(overloads)))
    patterns = dict.fromkeys(pattern.replacement for pattern in rules.patterns)
    pattern_rows = [(rule.name, rule.pack, rule.summary) for rule in patterns]
    ways = [
        (name, way.pack, way.summary) for name in sorted(rules.lowerings) for way, _ in rules.lowerings[name]
    ]
    return "\n".join(["Rules:", *table(rows), "Lowerings:", *table(ways), "Patterns:", *table(pattern_rows)])


def _moves(report: Report) -> list[str]:
    versions = [("opset", report.opset_before, report.opset)]
    versions += [("IR version", report.ir_version_before, report.ir_version)]
    moves = [f"{what} {before} -> {after}" for what, before, after in versions if before != after]
    return [printable(f"For {report.target or 'the move'}: {', '.join(moves)}")] if moves else []


def _operators(verb: str, counts: dict[str, int], reasons: dict[str, str]) -> list[str]:
    rows = [(operator, f"x{times}", reasons.get(operator, "")) for operator, times in counts.items()]
    return [f"{verb} {count(sum(counts.values()), 'node')}", *table(rows)] if counts else []


def _before_and_after(report: Report, whole: bool) -> list[str]:
    """Those whose number stays the same share a row."""
    before, after = Counter(report.operators_before), Counter(report.operators_after)
    names = sorted(before | after, key=lambda name: ("::" not in name, after[name] - before[name], name))
    if not (changed := [name for name in names if whole or before[name] != after[name]]):
        return []
    rows = [(name, before[name], after[name]) for name in changed]
    if others := [name for name in names if name not in changed]:
        same = sum(before[name] for name in others)
        rows.append((count(len(others), "other") if others[1:] else others[0], same, same))
    cells = [(name, f"{a:>6,}", f"{b:>6,}") for name, a, b in rows]
    return ["Operators", *table([("", "before", " after"), *cells])]


def _extensions(counts: dict[str, int]) -> list[str]:
    optional = {operator: n for operator, n in counts.items() if operator.startswith("ai.onnx.")}
    vendors = {operator: n for operator, n in counts.items() if operator not in optional}
    lines = _operators("Left as onnxruntime's own operators, which other runtimes may lack:", vendors, {})
    return lines + _operators("Left in ONNX's optional domains, which some runtimes lack:", optional, {})


def _listed(title: str, items: Sequence[str], whole: bool) -> list[tuple[str, str]]:
    shown = items if whole or len(items) <= 5 else [*items[:4], f"and {len(items) - 4} more"]
    return [("" if index else title, item) for index, item in enumerate(shown)]
