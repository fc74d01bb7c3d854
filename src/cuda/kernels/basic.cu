// Copies, and the terms of reductions.

// out, x. It keeps every bit.
POINTWISE(copy) { e.template set_bits<0>(e.template bits<1>()); }
// out, x
POINTWISE(cast) { SET(0, IN(1)); }
// out, condition, a, b
POINTWISE(choose) { SET(0, e.template get<1>() != 0 ? IN(2) : IN(3)); }

// Terms of: out, x, and for `square` a centre.
TERM(value) { return IN(1); }
TERM(magnitude) { return Abs(IN(1)); }
TERM(square) { return Square(Sub(IN(1), IN(2))); }
// out, x; what stands in for NaN
TERM(number) { return IN(1) != IN(1) ? (C)NUMBER(0) : IN(1); }
// out, x, its extreme, position
TERM(position_of_extreme) { return IN(1) == IN(2) || IN(1) != IN(1) ? WHOLE(3) : 0x7fffffffffffffffLL; }

// out, x; the number of terms
TERMS(mean, 1) { return {{IN(1)}}; }
FINISH(mean) { SET(0, Div(totals.at[0], (C)INTEGER(0))); }

// out, x, the largest magnitude or 1. In that unit no square overflows or vanishes.
#define UNIT (IN(2) > 0 && IsFinite(IN(2)) ? IN(2) : C(1))
TERMS(norm, 1) { return {{Square(sizeof(e.template bits<1>()) == 8 ? IN(1) / UNIT : IN(1))}}; }
FINISH(norm) { SET(0, sqrt(totals.at[0]) * UNIT); }

// mean, x, its first element, variance; the number of terms. Distances from an element are of the
// size of the deviation, so one pass in float64 loses nothing to a large mean.
#define ORIGIN (IsFinite(IN(2)) ? IN(2) : C(0))
TERMS(moments, 2) {
    const C distance = IN(1) - ORIGIN;
    return {{distance, distance * distance}};
}
FINISH(moments) {
    const C shift = totals.at[0] / INTEGER(0);
    SET(0, ORIGIN + shift);
    SET(3, Relu(totals.at[1] / INTEGER(0) - shift * shift));
}
