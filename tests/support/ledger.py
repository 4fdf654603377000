"""Numbered writes that a later look can account for, whenever they were interrupted."""

from tests.support.notes import numbered, vector

BATCH, KEPT = 12, 5


def _ids(writer, step):
    return numbered(f"{writer}-{step}-", BATCH)


def write(vault, writer, step, size=2000):
    """Add a batch, and in the same write delete the one that is `KEPT` steps older."""
    ids = _ids(writer, step)
    vault.add(
        [id_.ljust(size, ".") for id_ in ids],
        list(map(vector, ids)),
        [{"writer": writer, "step": step}] * BATCH,
        ids,
        replace={"writer": writer, "step": step - KEPT},
    )


def last_step(vault, writer, confirmed):
    """Check that the writer's chunks are those after its confirmed step, or after the next."""
    chunks = vault.chunks({"writer": writer})
    last = max((chunk.metadata["step"] for chunk in chunks), default=0)
    assert last in (confirmed, confirmed + 1), f"step {confirmed} was confirmed, {last} is there"
    steps = range(max(1, last - KEPT + 1), last + 1)
    assert [chunk.id for chunk in chunks] == [i for step in steps for i in _ids(writer, step)]
    for chunk in chunks:
        assert chunk.text.rstrip(".") == chunk.id and (chunk.vector == vector(chunk.id)).all()
    return last
