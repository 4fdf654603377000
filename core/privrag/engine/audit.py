"""Check everything that the database holds of a vault, without trusting what is in memory."""

from privrag.engine import rollback
from privrag.engine.access import Access
from privrag.engine.head import NO_PAST
from privrag.engine.pages import Arrivals, read_pages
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
                arrivals, scheme = Arrivals(pages), snapshot.scheme(now.origin)
                for page, _ in read_pages(scheme, now, {}, arrivals.take, arrivals.rest):
                    page.texts()
    with store.tables.status(store.directory.locator(subject), 0) as status:
        if not rollback.descends(snapshot, status.history, 0, NO_PAST):
            raise IntegrityError("the vault's history of heads is incomplete or was altered")
