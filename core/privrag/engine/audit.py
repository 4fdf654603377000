"""Check everything that the database holds of a vault, without trusting what is in memory."""

from privrag.engine import rollback
from privrag.engine.access import Access
from privrag.engine.head import NO_PAST
from privrag.engine.layout import Layout
from privrag.engine.loading import read_stream
from privrag.errors import IntegrityError
from privrag.storage.tables import Wanted


def verify(access: Access) -> None:
    store, subject = access.store, access.state.subject
    snapshot = access.snapshot()
    pending = list(snapshot.head.areas)
    while True:
        area = snapshot.head.areas.get(pending[-1]) if pending else None
        wanted = Wanted(area.origin) if area else None
        with store.read(store.tables, subject, access.key, snapshot, wanted) as (snapshot, pages):
            if not pending:
                break
            now = snapshot.head.areas.get(pending[-1])
            if now and (not area or now.origin != area.origin):
                continue  # the area was started afresh meanwhile
            pending.pop()
            if now:
                for page, _ in read_stream(snapshot.scheme(now.origin), now, Layout(), pages):
                    page.texts()
    with store.tables.status(store.directory.locator(subject), 0) as status:
        whole = rollback.descends(snapshot, status.history, 0, NO_PAST)
    if not whole:
        access.snapshot()  # a vault that was erased meanwhile has no history, and says so here
        raise IntegrityError("the vault's history of heads is incomplete or was altered")
