"""The steps that share a stage among a GPU's threads."""

from collections.abc import Sequence

from compiler.schedule.bounds import infer_nests
from compiler.schedule.script import Script


def spread(
    script: Script,
    stage: str,
    threads: int,
    vector: int,
    team: tuple[str, int] | None = None,
    within: Sequence[str] | None = None,
) -> None:
    """Neighbouring threads take neighbouring runs of `vector` elements, in as many rounds as are needed.

    A `team` is a reduction loop and a number of threads, which then share each result and take runs along that loop.
    At the root each round is a block, unless `within` gives the spatial loops that already lie inside a block.
    """
    target, extents = script.state.stage(stage), infer_nests(script.state)[stage].extents
    if not all(extents.values()):
        return
    spatial = [loop.name for loop in target.loops if not loop.reduces] if within is None else list(within)
    reducing = [loop.name for loop in target.loops if loop.reduces]
    members: list[str] = []
    run: list[str] = []
    if team:
        reducing.remove(team[0])
        runs, run = script.cut(stage, team[0], extents[team[0]], vector if vector < extents[team[0]] else 1)
        steps, member = script.split(stage, runs[0], team[1])
        reducing, members = [*reducing, steps], [member]
    elif spatial:
        spatial[-1:], run = script.cut(stage, spatial[-1], extents[spatial[-1]], vector)
    script.reorder(stage, [*spatial, *members, *reducing, *run])
    if spatial:
        flat = script.fuse(stage, spatial, name="all.elements")
        rounds, mine = script.split(stage, flat, threads // (team[1] if team else 1))
        script.add("bind", stage, loop=mine, to="thread.y" if team else "thread.x")
        if within is None and not target.attached and target.batch_loop is None:
            script.add("bind", stage, loop=rounds, to="block.x")
    for loop in members:
        script.add("bind", stage, loop=loop, to="thread.x")
    for loop in run:
        script.add("vectorize", stage, loop=loop)
