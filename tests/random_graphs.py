"""Small seeded graphs that, between them, use every operation and its corner cases.

Each graph takes the next `steps` entries of STEPS, so seeds 0 to COVERING_SEEDS - 1 use them all.
"""

import numpy as np

from hwnleq.ir import ops
from hwnleq.ir.graph import Graph

MAX_ELEMENTS = 12
MAX_OPERAND_BITS = 20


class RandomGraphBuilder:
    """Grows a graph. Each step maps the newest node, and sometimes earlier ones, to a new node."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        word = self.draw_choice(
            [(8, True), (5, False), (10, True), (1, False), (3, True), (16, True)]
        )
        self.add_node(ops.Input, elements=self.draw_integer(2, 4), word=ops.Format(*word))

    def draw_integer(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def draw_choice(self, options):
        return options[self.draw_integer(0, len(options) - 1)]

    def draw_signed(self, bits, shape):
        return self.random.integers(-(1 << bits - 1), 1 << bits - 1, shape)

    def add_node(self, op, *inputs, **fields):
        name = f"{op.__name__.lower()}_{len(self.nodes)}"
        self.nodes.append(
            op(name=name, inputs=inputs, frac_bits=self.draw_integer(-2, 9), **fields)
        )
        return self.nodes[-1]

    def limit_bits(self, x, bits):
        """x in at most `bits` bits, with some saturation."""
        if x.format.bits <= bits:
            return x
        word = ops.Format(bits, x.format.signed)
        shift = max(x.format.bits - bits - self.draw_integer(0, 2), 0)
        rounding = self.draw_choice(["floor", "half_even"])
        return self.add_node(
            ops.Requantize, x, shift=shift, rounding=rounding, low=word.low, high=word.high
        )

    def resize_node(self, x, size):
        if x.size == size:
            return x
        return self.add_node(ops.Select, x, index=np.resize(self.random.permutation(x.size), size))

    def draw_earlier_node(self, size):
        return self.resize_node(self.limit_bits(self.draw_choice(self.nodes), 12), size)

    def add_matrix(self, x, weights, bias_bits=6):
        bias = self.draw_signed(bias_bits, weights.shape[1]) * self.draw_integer(0, 1)
        return self.add_node(ops.Matrix, x, weights=weights, bias=bias)

    def add_window(self, x):
        return self.add_node(ops.Window, x, taps=self.draw_integer(2, 5))

    def add_short_window(self, x):
        return self.add_node(ops.Window, self.add_node(ops.Window, x, taps=1), taps=2)

    def add_select(self, x):
        sources = (x, self.draw_choice(self.nodes))
        index = self.random.integers(0, sum(s.size for s in sources), self.draw_integer(3, 8))
        index[:2] = 0, -1
        return self.add_node(ops.Select, *sources, index=index)

    def add_dense(self, x):
        return self.add_matrix(
            x, self.draw_signed(self.draw_integer(2, 8), (x.size, self.draw_integer(1, 7)))
        )

    def add_pruned_matrix(self, x):
        """Zero rows and columns, so constant elements, and powers of two."""
        x = self.resize_node(x, max(x.size, 4))
        weights = self.random.choice([0, 0, 0, 1, -1, 2, -8, 3, -128, 127], (x.size, 5))
        weights[self.draw_integer(1, x.size - 1)] = weights[:, self.draw_integer(1, 4)] = 0
        weights[0, 0] = 5
        return self.add_node(ops.Matrix, x, weights=weights, bias=self.draw_signed(7, 5))

    def add_network(self, x):
        """Dense layers in groups with ReLU between, and one unit that never fires."""
        groups, width = self.draw_integer(1, 3), self.draw_integer(2, 4)
        x = self.resize_node(self.limit_bits(x, 10), groups * width)
        weights, bias = self.draw_signed(6, (width, 5)), self.draw_signed(8, 5)
        weights[:, 2], bias[2] = 0, -3
        sums = self.add_node(ops.Matrix, x, weights=weights, bias=bias)
        shift = max(sums.format.bits - 7, 0)
        rounding = self.draw_choice(["floor", "half_even"])
        hidden = self.add_node(ops.Requantize, sums, shift=shift, rounding=rounding, low=0, high=31)
        return self.add_matrix(hidden, self.draw_signed(5, (5, self.draw_integer(1, 3))))

    def add_wide_matrix(self, x):
        """Sums beyond float32 and int32."""
        return self.add_matrix(x, self.draw_signed(27, (x.size, 3)), bias_bits=36)

    def add_complex_matrix(self, x):
        x = self.resize_node(x, self.draw_integer(1, 2) * 6)
        real, imaginary = self.draw_signed(7, (2, 3, 2))
        weights = np.kron(real, [[1, 0], [0, 1]]) + np.kron(imaginary, [[0, 1], [-1, 0]])
        return self.add_matrix(x, weights)

    def add_symmetric_filter(self, x):
        """A complex filter with mirrored taps, shared by two channels."""
        taps = self.draw_choice([3, 4, 5])
        window = self.add_node(ops.Window, self.resize_node(x, 4), taps=taps)
        by_channel = np.arange(window.size).reshape(taps, 2, 2).transpose(1, 0, 2).ravel()
        halves = self.draw_signed(7, (2, taps, 1))
        real, imaginary = halves + halves[:, ::-1]
        weights = np.kron(real, [[1, 0], [0, 1]]) + np.kron(imaginary, [[0, 1], [-1, 0]])
        return self.add_matrix(self.add_node(ops.Select, window, index=by_channel), weights)

    def add_product(self, x):
        return self.add_node(ops.Product, x, self.draw_earlier_node(x.size))

    def add_square(self, x):
        return self.add_node(ops.Product, x, x)

    def add_sum(self, x):
        terms = [x, *(self.draw_earlier_node(x.size) for _ in range(self.draw_integer(0, 2)))]
        gains = self.random.choice([0, 1, 1, -1, 2, -4, 3], (len(terms), x.size))
        gains[0, 0] = self.draw_choice([1, -1])
        offset = self.draw_signed(6, x.size) * self.draw_integer(0, 1)
        return self.add_node(ops.Add, *terms, gains=gains, offset=offset)

    def add_maximum(self, x):
        group = self.draw_integer(1, 4)
        return self.add_node(ops.Maximum, self.resize_node(x, group * 3), group=group)

    def add_argmax(self, x):
        """Narrow scores, so that there are ties."""
        group = self.draw_integer(2, 5)
        scores = self.resize_node(self.limit_bits(x, self.draw_choice([3, 12])), group * 2)
        return self.add_node(ops.ArgMax, scores, group=group)

    def add_table(self, x):
        x = self.limit_bits(x, self.draw_integer(2, 7))
        first = int(x.bounds[0].min()) - self.draw_integer(0, 2)
        values = self.draw_signed(9, int(x.bounds[1].max()) - first + self.draw_integer(1, 3))
        return self.add_node(
            ops.Table, x, values=self.draw_choice([values, abs(values)]), first=first
        )

    def add_threshold(self, x):
        """Some thresholds repeat, and some lie outside the input's word."""
        x = self.limit_bits(x, self.draw_choice([4, 14]))
        low, high = np.array(x.bounds)[:, :, None]
        margin = (high - low) // 4 + 2
        steps = self.random.integers(low - margin, high + margin, (x.size, self.draw_integer(3, 7)))
        row_index = np.arange(x.size) % self.draw_choice([1, 2, x.size, x.size])
        table, base = np.sort(steps)[: row_index.max() + 1], self.draw_choice([0, -2, 1])
        return self.add_node(ops.Threshold, x, table=table, row_index=row_index, base=base)

    def add_requantize(self, x, rounding, low, high):
        shift = max(x.format.bits - (high - low).bit_length() - self.draw_integer(0, 2), 1)
        return self.add_node(ops.Requantize, x, shift=shift, rounding=rounding, low=low, high=high)

    def add_half_even(self, x):
        return self.add_requantize(
            x, "half_even", *self.draw_choice([(-7, 7), (-32, 31), (0, 255)])
        )

    def add_floor(self, x):
        return self.add_requantize(x, "floor", *self.draw_choice([(-16, 15), (0, 15), (-3, 20)]))

    def add_clip(self, x):
        peak = int(x.abs_bounds.max()) // 3 + 1
        return self.add_node(ops.Requantize, x, shift=0, rounding="half_even", low=-peak, high=peak)

    def add_one_bit(self, x):
        low = self.draw_choice([0, -1]) if x.format.signed else 0
        shift = max(x.format.bits - 2, 0)
        return self.add_node(
            ops.Requantize, x, shift=shift, rounding="floor", low=low, high=low + 1
        )


STEPS = (
    *(
        RandomGraphBuilder.add_window,
        RandomGraphBuilder.add_product,
        RandomGraphBuilder.add_network,
        RandomGraphBuilder.add_sum,
        RandomGraphBuilder.add_argmax,
    ),
    *(
        RandomGraphBuilder.add_symmetric_filter,
        RandomGraphBuilder.add_square,
        RandomGraphBuilder.add_table,
        RandomGraphBuilder.add_select,
        RandomGraphBuilder.add_wide_matrix,
    ),
    *(
        RandomGraphBuilder.add_pruned_matrix,
        RandomGraphBuilder.add_half_even,
        RandomGraphBuilder.add_short_window,
        RandomGraphBuilder.add_maximum,
        RandomGraphBuilder.add_dense,
    ),
    *(
        RandomGraphBuilder.add_clip,
        RandomGraphBuilder.add_complex_matrix,
        RandomGraphBuilder.add_threshold,
        RandomGraphBuilder.add_floor,
        RandomGraphBuilder.add_one_bit,
    ),
    RandomGraphBuilder.add_network,
)
COVERING_SEEDS = 5


def make_random_graph(seed, steps=5):
    """Outputs are `last`, and up to two earlier nodes as `tap_0` and `tap_1`."""
    builder = RandomGraphBuilder(seed)
    chosen = [STEPS[(seed * steps + k) % len(STEPS)] for k in range(steps)]
    if seed >= COVERING_SEEDS:
        builder.random.shuffle(chosen)
    x, results = builder.nodes[0], []
    for step in chosen:
        x = builder.limit_bits(builder.resize_node(x, min(x.size, MAX_ELEMENTS)), MAX_OPERAND_BITS)
        x = step(builder, x)
        results.append(x)
    taps = builder.random.permutation(steps - 1)[: builder.draw_integer(1, 2)]
    outputs = {f"tap_{k}": results[index] for k, index in enumerate(taps)}
    return Graph({**outputs, "last": x}, name=f"random {seed}")
