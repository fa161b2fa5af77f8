"""Chooses the cases of a parametrised test that run by default."""


def covering_sample(cases):
    """The places of a few cases, each a dict of parameters, in which every parameter takes all its values."""
    values = [{(name, repr(value)) for name, value in case.items()} for case in cases]
    unseen, places = set().union(*values), set()
    while unseen:
        place = max(range(len(cases)), key=lambda place: len(values[place] & unseen))
        places.add(place)
        unseen -= values[place]
    return places
