"""The first version, changed in place."""

from tests.sagas.parcel import PACK, PRICE, SIGN, release

parcel = release([PACK, PRICE, SIGN], [])
