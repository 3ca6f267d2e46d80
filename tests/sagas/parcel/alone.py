"""The second version, with the first one dropped."""

from tests.sagas.parcel import new, release

parcel = release(new.STEPS, [new.insure], version=2)
