"""The block of docs/architecture.md that shows a job's lifecycle, from its table."""

import re

from mesh.core.job.lifecycle import LIFECYCLE

_BLOCK = re.compile(
    r"(<!-- The lifecycle, generated .*? -->\n).*?(<!-- End of the lifecycle\. -->)", re.S
)


def render(page: str) -> str:
    lines = ["```mermaid", "stateDiagram-v2"]
    for phase, rules in LIFECYCLE.items():
        for following, cause in rules.next.items():
            arrow = f"  {'[*]' if phase == 'absent' else phase} --> {following}"
            lines.append(f"{arrow}: {cause}" if cause else arrow)
    lines += ["```", "", "| Phase | Meaning | Commands that it obeys |", "|---|---|---|"]
    for phase, rules in LIFECYCLE.items():
        commands = ", ".join(sorted(each.__name__ for each in rules.commands))
        lines.append(f"| `{phase}` | {rules.meaning} | {commands or 'None'} |")
    page, count = _BLOCK.subn(lambda found: f"{found[1]}{chr(10).join(lines)}\n\n{found[2]}", page)
    assert count == 1, "the page has lost the comments that mark the block"
    return page
