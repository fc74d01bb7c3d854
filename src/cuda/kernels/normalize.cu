// Softmax and normalisation, in both directions.

// out, x, position, length; scale, whether it is the logarithm
#define SCALED (IN(1) * (C)NUMBER(0))
#define IS_USED (WHOLE(2) < WHOLE(3))
LINE(softmax) {
    const C largest = line.fold(Largest(), [](const auto& e) { return IS_USED ? SCALED : (C)-INFINITE; });
    const C total = line.fold(Total(), [&](const auto& e) { return IS_USED ? exp(SCALED - largest) : C(0); });
    const C log_total = log(total), share = 1 / total;
    line.each([&](const auto& e) {
        const C lead = SCALED - largest;
        SET(0, !IS_USED ? C(0) : INTEGER(1) ? lead - log_total : exp(lead) * share);
    });
}

// out, head, y; as above
LINE(softmax_gradient) {
    const C total = line.fold(Total(), [](const auto& e) { return INTEGER(1) ? IN(1) : IN(1) * IN(2); });
    line.each([&](const auto& e) {
        SET(0, (C)NUMBER(0) * (INTEGER(1) ? IN(1) - exp(IN(2)) * total : IN(2) * (IN(1) - total)));
    });
}

// out, x, centre, scale, shift; floor
POINTWISE(rescale) {
    const C value = (IN(1) - IN(2)) * IN(3) + IN(4), floor = NUMBER(0);
    SET(0, value < floor ? floor : value);
}

// out, x, gamma, beta, mean, deviation; epsilon. The second sum takes out the first one's rounding.
LINE(layer_norm) {
    const C rough = line.fold(Total(), [](const auto& e) { return IN(1); }) / line.len;
    const C mean = rough + line.fold(Total(), [&](const auto& e) { return IN(1) - rough; }) / line.len;
    const C variance = line.fold(Total(), [&](const auto& e) { return Square(IN(1) - mean); }) / line.len;
    const auto& e = line.start;
    const C deviation = sqrt(variance + (C)NUMBER(0)), scale = 1 / deviation;
    if (line.is_leader()) SET(4, mean), SET(5, deviation);
    line.each([&](const auto& e) { SET(0, (IN(1) - mean) * scale * IN(2) + IN(3)); });
}

// out, x, head, mean, deviation, gamma
LINE(layer_norm_gradient) {
    const auto& e = line.start;
    const C mean = IN(3), scale = 1 / IN(4);
    const C offset = line.fold(Total(), [](const auto& e) { return IN(2) * IN(5); }) / line.len;
    const C slope = line.fold(Total(), [&](const auto& e) { return IN(2) * IN(5) * (IN(1) - mean); }) * scale * scale / line.len;
    line.each([&](const auto& e) { SET(0, (IN(2) * IN(5) - offset - (IN(1) - mean) * slope) * scale); });
}

// the gradient of beta, x, head, mean, deviation, the gradient of gamma
TERMS(layer_norm_affine_gradient, 2) { return {{IN(2), IN(2) * (IN(1) - IN(3)) * (1 / IN(4))}}; }
FINISH(layer_norm_affine_gradient) { SET(0, totals.at[0]), SET(5, totals.at[1]); }

// The head, where operands 1 to 3 are x, the head and the mean. Operands from `Gate` on, if there
// are any, are the inverse deviation, gamma, beta, and the bounds of the results that were not cut off.
template <int Gate, class E> DEVICE C gated_head(const E& e) {
    if constexpr (OPERANDS > Gate) {
        const C result = (IN(1) - IN(3)) * (IN(Gate) * IN(Gate + 1)) + IN(Gate + 2);
        if (!(result > IN(Gate + 3) && result <= IN(Gate + 4))) return 0;
    }
    return IN(2);
}

// the gradient of beta, x, head, mean, inverse deviation, gamma, the gradient of gamma, the slope,
// the offset and the scale for `project`, and any gate; the number of terms, whether the statistics
// are x's own. tensor/normalize_gradient.rs has the reason for the third sum.
TERMS(standardizing_sums, 3) {
    const C head = gated_head<10>(e), distance = IN(1) - IN(3);
    return {{head, distance * head, distance}};
}
FINISH(standardizing_sums) {
    const F64 share = INTEGER(1) ? 1.0 / INTEGER(0) : 0, of_beta = totals.at[0];
    const F64 of_gamma = (totals.at[1] - (INTEGER(1) ? totals.at[2] * of_beta * share : 0)) * IN(4);
    SET(0, of_beta), SET(6, of_gamma);
    SET(7, of_gamma * share * IN(4)), SET(8, of_beta * share), SET(9, IN(4) * IN(5));
}

// out, x, head, mean, slope, offset, scale, and any gate
POINTWISE(project) { SET(0, (gated_head<7>(e) - ((IN(1) - IN(3)) * IN(4) + IN(5))) * IN(6)); }
