import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow]

from compute.frameworks.aten.against_cpu import check  # noqa: E402
from compute.frameworks.compiling.random_programs import random_program  # noqa: E402


@pytest.mark.parametrize("seed", range(6))
def test_a_program_gives_the_same_results_and_leaves_the_same_arguments(seed):
    source, arguments = random_program(seed)
    print(source)
    names = {"torch": torch}
    exec(source, names)
    program = names["program"]
    compiled = torch.compile(program, backend="anygfx", fullgraph=True)
    check(lambda *given: (program(*given), given), *arguments, tolerance=0)
    check(lambda *given: ((program if given[0].is_cpu else compiled)(*given), given), *arguments, tolerance=0)
