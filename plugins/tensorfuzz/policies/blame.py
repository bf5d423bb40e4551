"""The policy that says why a model differs from its reference."""

from tensorfuzz import Arrays, Context, Diagnosis, Plugin, hookimpl
from tensorfuzz.comparing.blame import explaining
from tensorfuzz.objectives.gradients.pairs import diagnose_gradients


class Blame(Plugin):
    """Tells rounding from a fault, and names the layer."""

    @hookimpl
    def diagnose(self, context: Context, inputs: Arrays, seeds: Arrays) -> Diagnosis:
        return diagnose_gradients(context, inputs) or explaining.diagnose(context, inputs, seeds)
