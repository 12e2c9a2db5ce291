from collections import Counter

import msgspec

from distnoise.engine import catalogue
from distnoise.engine.catalogue import seal
from distnoise.engine.messages import Fact, Request
from distnoise.engine.replies import Part
from distnoise.methods import import_every_method
from distnoise.methods.columns.requests import DescribeColumns, Inspect
from distnoise.sites.analyst.refusals import REFUSAL_TEXTS
from distnoise.sites.messages import wire
from distnoise.sites.messages.protocol import Code


def test_every_message_and_part_has_a_place_on_the_wire_and_every_code_its_words():
    import_every_method()
    kinds = [*catalogue.built_in_subclasses(Request), *catalogue.built_in_subclasses(Fact)]
    assert DescribeColumns in kinds
    for kind in kinds:
        msgspec.msgpack.Decoder(kind)
    assert set(catalogue.built_in_subclasses(Part)) <= set(wire.Node.__args__)
    assert set(REFUSAL_TEXTS) == set(Code)


def test_a_message_is_tagged_with_its_class_name_which_no_other_has():
    import_every_method()
    kinds = {*catalogue.built_in_subclasses(Request), *catalogue.built_in_subclasses(Fact)}
    assert [tag for tag, uses in Counter(kind.__struct_config__.tag for kind in kinds).items() if uses > 1] == []
    sealed = seal(Inspect([0]))
    assert sealed.kind == "Inspect"
    assert catalogue.read(sealed, Request) == Inspect([0])
