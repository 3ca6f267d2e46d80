"""A real deployment on this machine: Postgres, Kafka and the services, as child processes."""

from saga_lab.stack.connect import Connect
from saga_lab.stack.databases import provision
from saga_lab.stack.fleet import Fleet, ServiceProcess
from saga_lab.stack.kafka import Kafka
from saga_lab.stack.local import LocalStack
from saga_lab.stack.ports import free_port
from saga_lab.stack.postgres import Postgres
from saga_lab.stack.process import Process, ProcessError
from saga_lab.stack.signals import run_until_signalled

__all__ = [
    "Connect",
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
