"""This design as it is written by hand, with one transaction for each message."""

from benchmarks.contenders.peer import Peer


class PerMessage(Peer):
    title = "One transaction per message"
    app = "per_message"
    needs_kafka = True
