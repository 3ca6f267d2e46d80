from tests.sagas.parcel import PACK, PRICE, SIGN, WEIGH, release, weigh

parcel = release([PACK, WEIGH, PRICE, SIGN], [weigh])
