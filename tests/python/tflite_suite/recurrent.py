"""Cases of recurrent operators. Each runs several times, so that its state matters."""

import numpy as np

from .case import generates
from .writer import ABSENT, Scale, table

FLOAT_FORMS = ("float32", "float32/int8")
RELU, RELU6, TANH = 1, 3, 4


class Layer:
    """The sizes of a recurrent layer, and its input."""

    def __init__(self, case, time_major):
        self.case, case.runs, case.slack = case, 3, 0.06 * case.hybrid
        self.batch, self.features, self.units = case.int(1, 3), case.int(2, 9), case.int(2, 9)
        self.both_ways, self.one_step = case.op.startswith("BI"), "SEQUENCE" not in case.op
        self.options = {} if self.one_step else {"timeMajor": time_major}
        self.steps = case.int(1, 5)
        self.x = self.sequence()

        # The second sequence of a stacked layer, with or without weights of its own.
        self.extra = self.sequence() if self.both_ways and case.flag() else ABSENT
        # Batch-major, LiteRT's RNN ignores one without weights.
        self.weighs_extra = self.extra != ABSENT and (not time_major or case.flag())
        if self.both_ways:
            # LiteRT finds the state of a later row of the batch at the stride of the merged output.
            safe_to_merge = time_major or self.batch == 1
            self.options["mergeOutputs"] = safe_to_merge and case.flag()

    def sequence(self):
        leading = [self.batch] if self.one_step else [self.batch, self.steps]
        leading = leading[::-1] if self.options.get("timeMajor") else leading
        return self.case.input([*leading, self.features], -1, 1)

    def weights(self, *shape):
        return self.case.weights(shape, reach=0.4)[0]

    def extra_weights(self):
        return self.weights(self.units, self.features) if self.weighs_extra else ABSENT

    def floats(self, count, low=-0.5, high=0.5):
        return self.case.graph.constant(self.case.rng.uniform(low, high, count), np.float32)

    def state(self, width, dtype=np.float32, scale=None):
        return self.case.graph.variable(dtype, [self.batch, width], scale)

    def outputs(self):
        separate = self.both_ways and not self.options["mergeOutputs"]
        return [self.case.output() for _ in range(1 + separate)]


RNN_OPTIONS = {
    "RNN": "RNNOptions",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNNOptions",
    "BIDIRECTIONAL_SEQUENCE_RNN": "BidirectionalSequenceRNNOptions",
}


@generates(*RNN_OPTIONS, forms=FLOAT_FORMS)
def rnn(case):
    # Time-major, LiteRT's hybrid kernel for two directions gives wrong results or crashes.
    layer = Layer(case, case.flag() and not (case.hybrid and case.op.startswith("BI")))
    inputs, units = [layer.x], layer.units
    for _ in range(1 + layer.both_ways):
        inputs += [layer.weights(units, layer.features), layer.weights(units, units)]
        inputs += [layer.floats(units), layer.state(units)]
    if layer.both_ways:
        inputs += [layer.extra, layer.extra_weights(), layer.extra_weights()]
    options = table(RNN_OPTIONS[case.op], **layer.options)
    options.fusedActivationFunction = case.choice(RELU, RELU6, TANH)
    case.node(inputs, layer.outputs(), options)


class Lstm(Layer):
    def __init__(self, case):
        super().__init__(case, case.flag())
        features = bool(case.int(0, 2))
        self.coupled, self.peepholes, self.projects, self.norms = (
            features and case.flag() for _ in range(4)
        )
        self.norms &= not self.both_ways
        # LiteRT's integer kernel takes the width of the output for the number of peepholes.
        narrows = self.projects and not (case.quantized and self.peepholes)
        self.width = case.int(2, 9) if narrows else self.units

    def gates(self, make, present=True, count=4):
        """One tensor for each gate; a coupled input gate has none."""
        return [make() if present and (i or not self.coupled) else ABSENT for i in range(count)]

    def weight_set(self, peephole, bias):
        inputs = self.gates(lambda: self.weights(self.units, self.features))
        inputs += self.gates(lambda: self.weights(self.units, self.width))
        inputs += self.gates(peephole, self.peepholes, count=3)
        inputs += self.gates(lambda: bias(self.units))
        if not self.projects:
            return [*inputs, ABSENT, ABSENT]
        return [*inputs, self.weights(self.width, self.units), bias(self.width)]


def float_lstm_inputs(lstm):
    inputs, directions = [lstm.x], range(1 + lstm.both_ways)
    for _ in directions:
        inputs += lstm.weight_set(lambda: lstm.weights(lstm.units), lstm.floats)
    for _ in directions:
        inputs += [lstm.state(lstm.width), lstm.state(lstm.units)]
    if lstm.both_ways:
        return [
            *inputs,
            lstm.extra,
            *lstm.gates(lstm.extra_weights),
            *lstm.gates(lstm.extra_weights),
        ]
    return inputs + lstm.gates(lambda: lstm.floats(lstm.units, 0.2, 0.6), lstm.norms)


def integer_lstm_inputs(lstm, hidden):
    case, graph = lstm.case, lstm.case.graph

    def int16s(scale):
        return graph.constant(case.rng.integers(-30000, 30000, lstm.units), np.int16, Scale(scale))

    def bias(count):
        return graph.constant(case.rng.integers(-5000, 5000, count), np.int32, Scale(1e-4))

    inputs = [lstm.x, *lstm.weight_set(lambda: int16s(2e-5), bias)]
    inputs.append(lstm.state(lstm.width, np.int8, hidden))
    inputs.append(lstm.state(lstm.units, np.int16, Scale(2.0 ** -case.int(9, 15))))
    return inputs + lstm.gates(lambda: int16s(4e-5), lstm.norms)


LSTM_OPTIONS = {
    "LSTM": "LSTMOptions",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTMOptions",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "BidirectionalSequenceLSTMOptions",
}


@generates("BIDIRECTIONAL_SEQUENCE_LSTM", forms=FLOAT_FORMS)
@generates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", forms=(*FLOAT_FORMS, "q_int8/int8"))
def lstm(case):
    layer = Lstm(case)
    options = table(LSTM_OPTIONS[case.op], **layer.options, fusedActivationFunction=TANH)
    options.cellClip, options.projClip = case.choice(0, 0.7, 10), case.choice(0, 0.5)
    if not case.quantized:
        options.fusedActivationFunction = case.choice(TANH, TANH, RELU6)
        case.node(float_lstm_inputs(layer), layer.outputs(), options)
        if layer.both_ways:  # LiteRT overruns its scratch tensor; a later node widens the arena
            case.graph.node("FILL", [case.graph.ints([4096]), case.input([])], case.output())
        return
    hidden = case.new_scale(1)
    scales = [Scale(case.rng.uniform(1e-4, 3e-4)) for _ in range(4)]
    scales.append(case.new_scale(1) if layer.projects else hidden)
    intermediates = [case.graph.tensor(np.int16, [0], scale) for scale in scales]
    inputs = integer_lstm_inputs(layer, hidden)
    case.node(inputs, case.output(hidden), options, intermediates=intermediates)


@generates("SVDF", forms=(*FLOAT_FORMS, "q_int8/int8"))
def svdf(case):
    layer, rank, memory = Layer(case, False), case.int(1, 3), case.int(1, 4)
    filters = layer.units * rank
    inputs = [layer.x, layer.weights(filters, layer.features)]
    if case.quantized:
        over_time = case.rng.integers(-3000, 3000, (filters, memory))
        inputs.append(case.graph.constant(over_time, np.int16, Scale(2e-4)))
        inputs.append(case.graph.ints(case.rng.integers(-100000, 100000, layer.units)))
        inputs.append(layer.state(filters * memory, np.int16, Scale(3e-4)))
    else:
        inputs += [layer.weights(filters, memory), layer.floats(layer.units)]
        inputs.append(layer.state(filters * memory))
    activation = RELU if case.quantized else case.activation()
    case.node(inputs, options=table("SVDFOptions", rank=rank, fusedActivationFunction=activation))
