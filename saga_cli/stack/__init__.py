"""A real deployment on this machine: Postgres, Kafka and the services, as child processes."""

from saga_cli.stack.databases import provision
from saga_cli.stack.fleet import Fleet, ServiceProcess
from saga_cli.stack.kafka import Kafka
from saga_cli.stack.local import LocalStack
from saga_cli.stack.ports import free_port
from saga_cli.stack.postgres import Postgres
from saga_cli.stack.process import Process, ProcessError
from saga_cli.stack.signals import run_until_signalled

__all__ = [
    "Fleet",
    "Kafka",
    "LocalStack",
    "Postgres",
    "Process",
    "ProcessError",
    "ServiceProcess",
    "free_port",
    "provision",
    "run_until_signalled",
]
