"""The baseline of Skills and Tools, in words."""

from collections.abc import Iterator

from inferforge.skills.baseline import Drift

UNTAKEN = "There is no baseline yet. The first Task to start takes it from what is then on disk."


def advice(drift: list[Drift], strays: list[Drift]) -> Iterator[str]:
    if any(not each.fault for each in drift):
        yield "These changes were made outside a Capability Task, so they do not reach an agent."
        yield "To have them verified and adopted: iforge capability --adopt"
    if any(each.fault for each in drift):
        yield "What is invalid does not reach an agent as it is."
    if strays:
        yield "A copy in a Task's folder or an agent's settings does not reach an agent."
        yield "To adopt one, put it in skills/, or merge it into its repo; and then run: iforge capability --adopt"
