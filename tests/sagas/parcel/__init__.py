"""One plan as four releases of an app have it. Each module here is an app."""

from saga_runtime import CallContext, Fact, Pivot, Plan, Step, Undo


class ParcelAsked(Fact): ...


class Packed(Fact): ...


class Unpacked(Undo): ...


class Weighed(Fact): ...


class Priced(Fact): ...


class Signed(Fact): ...


async def pack(call: CallContext) -> Packed:
    return Packed()


async def unpack(call: CallContext) -> Unpacked:
    return Unpacked()


def weigh() -> Weighed:
    return Weighed()


def price() -> Priced:
    return Priced()


PACK, WEIGH = Step("depot", Packed, undo=Unpacked), Step("depot", Weighed, undo=None)
PRICE, SIGN = Step("office", Priced, undo=None), Pivot("office", Signed, signal=True)


def release(steps, handlers, **options):
    plan = Plan("parcel", ParcelAsked, *steps, examples=[ParcelAsked()], **options)
    for handler in (pack, unpack, price, *handlers):
        plan.performs(handler)
    return plan
