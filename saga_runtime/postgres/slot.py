"""The replication slot through which Debezium reads an outbox, as any role can see it."""

from pydantic import BaseModel

PUBLICATION = "saga_outbox"
SLOT_PREFIX = "saga_cdc_"

# No row under polling. A slot that has outlived its publication still counts, as it keeps WAL.
SLOT = f"""
    SELECT slot_name AS name, pubname IS NOT NULL AS is_set_up,
           coalesce(active, false) AS is_connected, coalesce(wal_status = 'lost', false) AS is_lost,
           confirmed_flush_lsn AS position,
           (pg_current_wal_lsn() - confirmed_flush_lsn)::bigint AS lag_bytes,
           (pg_current_wal_lsn() - restart_lsn)::bigint AS retained_bytes
    FROM (SELECT pubname FROM pg_publication WHERE pubname = '{PUBLICATION}') publication
    FULL JOIN (SELECT * FROM pg_replication_slots
               WHERE database = current_database() AND starts_with(slot_name, '{SLOT_PREFIX}')
    ) slot ON true
    ORDER BY active DESC LIMIT 1
"""


class Slot(BaseModel):
    name: str | None  # None until the connector has made it, and after it was dropped
    is_set_up: bool
    is_connected: bool
    is_lost: bool
    position: int | None  # the connector has dealt with all the WAL before this
    lag_bytes: int | None
    retained_bytes: int | None

    @property
    def trouble(self) -> str | None:
        if not self.is_set_up:
            return f"the slot {self.name} has no publication: finish `saga cdc teardown`"
        if not self.name:
            return "its connector has no replication slot: start or restart the connector"
        if self.is_lost:
            return f"the slot {self.name} is lost: drop it, and restart the connector"
        return None if self.is_connected else "its connector is stopped"
