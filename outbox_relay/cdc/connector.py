"""One outbox's Debezium connector: its configuration, and the SQL that prepares its database."""

from hashlib import sha256
from urllib.parse import parse_qsl, unquote, urlsplit

from saga_runtime import envelope
from saga_runtime.errors import UserError
from saga_runtime.kafka.settings import KafkaSettings
from saga_runtime.postgres.slot import PUBLICATION, SLOT_PREFIX
from saga_runtime.settings import DatabaseSettings, Environment

PASSWORD_VARIABLE = "SAGA_CDC_PASSWORD"  # in the environment of Kafka Connect

# In the polling relay's order. The migration 0004_cdc.sql has the trigger that fills the columns.
_HEADERS = {
    "type": envelope.TYPE,
    "ce_deployment": envelope.DEPLOYMENT,
    "id": envelope.ID,
    "source": envelope.SOURCE,
    "ce_time": envelope.TIME,
    "ce_specversion": "ce_specversion",
    "ce_content_type": "content-type",
    "causation_id": envelope.CAUSATION_ID,
    "traceparent": envelope.TRACEPARENT,
    "row_image": envelope.ROW,
    "seq": envelope.SEQUENCE,
}
_TEXT = "org.apache.kafka.connect.storage.StringConverter"
_TRANSFORMS = "org.apache.kafka.connect.transforms"


class Connector:
    """It comes from the settings alone, so it can be printed without reaching any server."""

    def __init__(self, env: Environment, service: str) -> None:
        self._topic = KafkaSettings.read(env).topic
        self._address = _address(DatabaseSettings.read(env, service).dsn.get_secret_value())
        if not all(self._address.get(part) for part in ("hostname", "dbname")):
            raise UserError(f"SAGA_{service.upper()}_DSN must name a host[:port] and a database")
        self.database = self._address["dbname"]
        self.name = f"{self._topic}.{service}"
        # Both belong to the whole server, where another deployment may have the same service.
        suffix = sha256(self.database.encode()).hexdigest()[:8]
        self.slot = self.role = f"{SLOT_PREFIX}{service}_{suffix}"

    def as_json(self) -> dict[str, object]:
        """The body of a POST to Connect's /connectors, and a file for its standalone mode."""
        return {"name": self.name, "config": self._reading() | self._shaping() | self._sending()}

    def setup_sql(self) -> list[str]:
        """The role needs no privilege on any table, as the connector takes no snapshot."""
        inserts = "FOR TABLE outbox WITH (publish = 'insert')"
        database = '"' + self.database.replace('"', '""') + '"'
        return [
            _unless("duplicate_object", f"CREATE ROLE {self.role} LOGIN REPLICATION"),
            f"GRANT CONNECT ON DATABASE {database} TO {self.role}",
            "CREATE OR REPLACE TRIGGER saga_fill_for_cdc BEFORE INSERT ON outbox"
            " FOR EACH ROW EXECUTE FUNCTION saga_fill_for_cdc()",
            _unless("duplicate_object", f"CREATE PUBLICATION {PUBLICATION} {inserts}"),
        ]

    def teardown_sql(self) -> list[str]:
        """The first statement fails while the connector runs."""
        return [
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots"
            f" WHERE slot_name = '{self.slot}'",
            f"DROP PUBLICATION IF EXISTS {PUBLICATION}",
            "DROP TRIGGER IF EXISTS saga_fill_for_cdc ON outbox",
            _unless("undefined_object", f"DROP OWNED BY {self.role}; DROP ROLE {self.role}"),
        ]

    def _reading(self) -> dict[str, str]:
        return {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            **{f"database.{name}": value for name, value in self._address.items()},
            "database.user": self.role,
            "database.password": f"${{env:{PASSWORD_VARIABLE}}}",
            "plugin.name": "pgoutput",
            "slot.name": self.slot,
            "publication.name": PUBLICATION,
            "publication.autocreate.mode": "disabled",
            "table.include.list": r".*\.outbox",
            "column.exclude.list": r".*\.outbox\.cdc_position",  # a type that it cannot convert
            # It may start from any new slot, as the sweeper resends the rows from before that.
            "snapshot.mode": "no_data",
            "offset.mismatch.strategy": "trust_slot",
            "poll.interval.ms": "10",  # each hop of a saga waits for it; less costs more idle CPU
            "retriable.restart.connector.wait.ms": "1000",
            # Without these, a quiet outbox would hold back the WAL of the whole server.
            "heartbeat.interval.ms": "1000",
            "lsn.flush.mode": "connector_and_driver",
        }

    def _shaping(self) -> dict[str, str]:
        """A record goes through a made-up topic name, `cdc_route`, that says what to drop."""
        placements = (f"{column}:header:{header}" for column, header in _HEADERS.items())
        config = {
            "extended.headers.enabled": "false",
            "transforms": "outbox,id,uncaused,untraced,topic",
            "predicates": "uncaused,untraced",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
            "transforms.outbox.table.fields.additional.placement": ",".join(placements),
            "transforms.outbox.table.field.event.timestamp": "cdc_timestamp",
            "transforms.outbox.route.by.field": "cdc_route",
            "transforms.outbox.route.topic.replacement": "outbox:${routedByValue}",
            "transforms.id.type": f"{_TRANSFORMS}.DropHeaders",
            "transforms.id.headers": "id",
        }
        for mark, header in ("uncaused", envelope.CAUSATION_ID), ("untraced", envelope.TRACEPARENT):
            config |= {
                f"transforms.{mark}.type": f"{_TRANSFORMS}.DropHeaders",
                f"transforms.{mark}.headers": header,
                f"transforms.{mark}.predicate": mark,
                f"predicates.{mark}.type": f"{_TRANSFORMS}.predicates.TopicNameMatches",
                f"predicates.{mark}.pattern": f"outbox:.*{mark}.*",
            }
        return config | {
            "transforms.topic.type": f"{_TRANSFORMS}.RegexRouter",
            "transforms.topic.regex": "outbox:.*",
            "transforms.topic.replacement": self._topic,
        }

    def _sending(self) -> dict[str, str]:
        return {
            **{f"{part}.converter": _TEXT for part in ("key", "value", "header")},
            "producer.override.acks": "all",
            "producer.override.enable.idempotence": "true",
            "producer.override.linger.ms": "0",
            # A record that Kafka refuses must not stop the others. Its row stays in the outbox.
            "errors.tolerance": "all",
            "topic.prefix": self.name,
            "topic.heartbeat.name": f"{self._topic}.heartbeat",
            "topic.creation.default.partitions": "1",
            "topic.creation.default.replication.factor": "-1",
            "topic.creation.default.retention.ms": "3600000",
        }


def _unless(condition: str, sql: str) -> str:
    """So that a script can be run twice."""
    return f"DO $$ BEGIN {sql}; EXCEPTION WHEN {condition} THEN NULL; END $$"


def _address(dsn: str) -> dict[str, str]:
    """Under Debezium's names. Of several hosts it takes the first, as Debezium knows only one."""
    try:
        parts = urlsplit(dsn)
        host = urlsplit("//" + parts.netloc.rpartition("@")[2].partition(",")[0])
        port = host.port or 5432
    except ValueError:
        return {}
    return {
        "hostname": host.hostname or "",
        "port": str(port),
        "dbname": unquote(parts.path.removeprefix("/")),
        **{k: v for k, v in parse_qsl(parts.query) if k in ("sslmode", "sslrootcert")},
    }
