// The passes of cpu/recurrent.rs, with the same operands, for one unit of one sequence.
// The numbers are the width of a gate, then the clip: its ends, whether there is one, and whether
// it removes NaN.

#define GATE(operand, gate) AT(operand)[(gate) * INTEGER(0)]
#define RECALLED(gate) (GATE(3, gate) + GATE(5, gate))
#define BIASED(gate) (GATE(0, gate) + GATE(4, gate) + RECALLED(gate))

template <class T> DEVICE T sigmoid_slope(T result) { return result * (1 - result); }
template <class T> DEVICE T tanh_slope(T result) { return 1 - result * result; }

// gates, state, memory; recurrent product, two biases, previous state, previous memory
ADDRESSING(relu_step) { SET(1, GATE(0, 0) = Relu(BIASED(0))); }
ADDRESSING(tanh_step) { SET(1, GATE(0, 0) = tanh(BIASED(0))); }

ADDRESSING(lstm_step) {
    const auto input = Sigmoid(BIASED(0)), forget = Sigmoid(BIASED(1));
    const auto candidate = tanh(BIASED(2)), output = Sigmoid(BIASED(3));
    auto kept = forget * IN(7) + input * candidate;
    if (INTEGER(3)) kept = INTEGER(4) && kept != kept ? NUMBER(1) : Clip(kept, NUMBER(1), NUMBER(2));
    GATE(0, 0) = input, GATE(0, 1) = forget, GATE(0, 2) = candidate, GATE(0, 3) = output;
    SET(2, kept);
    SET(1, output * tanh(kept));
}

ADDRESSING(gru_step) {
    const auto reset = Sigmoid(BIASED(0)), update = Sigmoid(BIASED(1)), recalled = RECALLED(2);
    const auto candidate = tanh(reset * recalled + GATE(0, 2) + GATE(4, 2));
    GATE(0, 0) = reset, GATE(0, 1) = update, GATE(0, 2) = candidate;
    SET(2, recalled);
    SET(1, update * (IN(6) - candidate) + candidate);
}

// The gradients of the gates, the recurrent product and the previous; those of the state and the
// memory, then the gates, the memory and the previous.
ADDRESSING(relu_step_back) { SET(0, IN(5) > 0 ? IN(3) : C(0)); }
ADDRESSING(tanh_step_back) { SET(0, IN(3) * tanh_slope(IN(5))); }

ADDRESSING(lstm_step_back) {
    const auto input = GATE(5, 0), forget = GATE(5, 1), candidate = GATE(5, 2), output = GATE(5, 3);
    const auto head = IN(3), kept = IN(6), shown = tanh(kept);
    const bool is_clipped = INTEGER(3) && !((C)NUMBER(1) < kept && kept < (C)NUMBER(2));
    const auto of_kept = is_clipped ? 0 : head * output * tanh_slope(shown) + IN(4);
    GATE(0, 0) = of_kept * candidate * sigmoid_slope(input);
    GATE(0, 1) = of_kept * IN(7) * sigmoid_slope(forget);
    GATE(0, 2) = of_kept * input * tanh_slope(candidate);
    GATE(0, 3) = head * shown * sigmoid_slope(output);
    SET(2, of_kept * forget);
}

ADDRESSING(gru_step_back) {
    const auto head = IN(3), reset = GATE(5, 0), update = GATE(5, 1), candidate = GATE(5, 2);
    const auto of_candidate = head * (1 - update) * tanh_slope(candidate);
    GATE(0, 0) = GATE(1, 0) = of_candidate * IN(6) * sigmoid_slope(reset);
    GATE(0, 1) = GATE(1, 1) = head * (IN(7) - candidate) * sigmoid_slope(update);
    GATE(0, 2) = of_candidate;
    GATE(1, 2) = of_candidate * reset;
    SET(2, head * update);
}
