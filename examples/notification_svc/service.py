"""Wires the notification service together."""

from examples.notification_svc.mailer import Mailer, MailSettings
from examples.notification_svc.rules import Notice, rules
from saga_runtime.calls import Provider
from saga_runtime.participant import Participant
from saga_runtime.settings import Environment


def build(env: Environment) -> Participant[Notice]:
    mailer = Mailer(MailSettings.read(env, "notification"))
    smtp = Provider("smtp", mailer.send, mailer.close)
    # From the beginning, it would email everyone who ordered in the last 30 days.
    return Participant(env, rules, "notices", start="now", provider=smtp)
