"""It adds insuring, removes weighing, and prices before it packs."""

from saga_runtime import CallContext, Fact, Step
from tests.sagas.parcel import PACK, PRICE, SIGN, old, release


class Insured(Fact): ...


async def insure(call: CallContext) -> Insured:
    return Insured()


STEPS = [PRICE, PACK, Step("depot", Insured, undo=None), SIGN]
parcel = release(STEPS, [insure], version=2, earlier=[old.parcel])
