"""What is measured, in the order of a run.

The engines go first, before there is a broker to take any CPU. The rest share one, which speeds
up as its compiler works, so the peer among them goes last.
"""

from benchmarks.contenders.base import Contender
from benchmarks.contenders.dbos import Dbos
from benchmarks.contenders.per_message import PerMessage
from benchmarks.contenders.product import Cdc, Orchestrated, OrchestratedCdc, Product, SplitProduct
from benchmarks.contenders.restate import Restate

CONTENDERS: dict[str, type[Contender]] = {
    "restate": Restate,
    "dbos": Dbos,
    "split": SplitProduct,
    "product": Product,
    "orchestrated": Orchestrated,
    "cdc": Cdc,
    "orchestrated-cdc": OrchestratedCdc,
    "per-message": PerMessage,
}
