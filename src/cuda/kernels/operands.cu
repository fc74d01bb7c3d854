// How a routine sees its operands. launch.rs defines the macros and lays out the words:
// three settings, the length of each group of axes, each operand's base, each axis's extent and
// strides, and the routine's numbers.

#define DEVICE __device__ __forceinline__

typedef float F32;
typedef double F64;
typedef unsigned char U8;
typedef signed char I8;
typedef int I32;
typedef long long I64;
typedef unsigned long long U64;
struct F16 { unsigned short bits; };
struct BF16 { unsigned short bits; };
struct Bool { U8 byte; };

typedef COMPUTE C;
typedef INDEX Index;

#define INFINITE __int_as_float(0x7f800000)

// An element as its compute type.
DEVICE F32 widen(F32 x) { return x; }
DEVICE F64 widen(F64 x) { return x; }
DEVICE I64 widen(U8 x) { return x; }
DEVICE I64 widen(I8 x) { return x; }
DEVICE I64 widen(I32 x) { return x; }
DEVICE I64 widen(I64 x) { return x; }
DEVICE I64 widen(Bool x) { return x.byte != 0; }
DEVICE F32 widen(BF16 x) { return __uint_as_float((unsigned)x.bits << 16); }
DEVICE F32 widen(F16 x) {
    F32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

// As on the CPU: a float becomes an integer by way of 64 bits, saturating, and NaN becomes 0.
template <class T> struct To {
    template <class X> static DEVICE T from(X x) { return (T)(x != x ? 0 : (I64)x); }
};
template <> struct To<F32> {
    template <class X> static DEVICE F32 from(X x) { return (F32)x; }
};
template <> struct To<F64> {
    template <class X> static DEVICE F64 from(X x) { return (F64)x; }
};
template <> struct To<Bool> {
    template <class X> static DEVICE Bool from(X x) { return {(U8)(x != 0)}; }
};
template <> struct To<F16> {
    template <class X> static DEVICE F16 from(X x) {
        F16 narrow;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"((F32)x));
        return narrow;
    }
};
template <> struct To<BF16> {
    template <class X> static DEVICE BF16 from(X x) {
        unsigned bits = __float_as_uint((F32)x);
        return {(unsigned short)(x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    }
};

template <class T> struct Memory {
    typedef T Type;
    static DEVICE T load(I64 base, Index offset) { return ((const T*)base)[offset]; }
};
template <class T> struct Number {
    typedef T Type;
    static DEVICE T load(I64 base, Index) {
        T value;
        memcpy(&value, &base, sizeof value);
        return value;
    }
};
template <class T> struct Positions {
    typedef T Type;
    static DEVICE T load(I64 base, Index offset) { return base + offset; }
};

// How an operand holds the VECTOR neighbours that a thread takes at once.
enum Spacing { SAME, RUN, APART };

template <int I> struct Operand;
#define DECLARE(index, kind, spacing) \
    template <> struct Operand<index> : kind { static constexpr Spacing SPACING = spacing; };
OPERAND_TYPES(DECLARE)

struct Words { I64 at[WORDS]; };

// The number of groups of axes, and of axes in those before one.
template <int Zero, int... Ranks> struct Groups {
    static constexpr int GROUPS = sizeof...(Ranks);
    static constexpr DEVICE int axes_before(int group) {
        int index = 0, sum = Zero;
        ((sum += index++ < group ? Ranks : 0), ...);
        return sum;
    }
};
typedef Groups<RANKS> Axes;

constexpr int LENGTHS = 3, BASES = LENGTHS + Axes::GROUPS, EXTENTS = BASES + OPERANDS;

// One position in all the operands.
struct Element {
    const Words& words;
    Index offsets[OPERANDS] = {};

    // Moves on by `index` positions of a group of axes.
    template <int Group> DEVICE Element moved(Index index) const {
        constexpr int FIRST = Axes::axes_before(Group), END = Axes::axes_before(Group + 1);
        Element result = *this;
#pragma unroll
        for (int axis = END - 1; axis >= FIRST; axis--) {
            const int word = EXTENTS + axis * (OPERANDS + 1);
            const unsigned INDEX extent = words.at[word];
            const Index outer = axis == FIRST ? 0 : (unsigned INDEX)index / extent;
            const Index along = index - outer * (Index)extent;
#pragma unroll
            for (int i = 0; i < OPERANDS; i++) result.offsets[i] += along * (Index)words.at[word + 1 + i];
            index = outer;
        }
        return result;
    }

    template <int I> DEVICE auto get() const { return widen(Operand<I>::load(words.at[BASES + I], offsets[I])); }
    template <int I> DEVICE auto at() const { return (typename Operand<I>::Type*)words.at[BASES + I] + offsets[I]; }
    template <int I> DEVICE auto bits() const { return *at<I>(); }
    template <int I, class T> DEVICE void set_bits(T x) const { *at<I>() = x; }
    template <int I, class X> DEVICE void set(X x) const { *at<I>() = To<typename Operand<I>::Type>::from(x); }
    DEVICE I64 integer(int index) const {
        return words.at[EXTENTS + Axes::axes_before(Axes::GROUPS) * (OPERANDS + 1) + index];
    }
};

// Its alignment has the compiler move it in the widest pieces.
template <class T, int N> struct __align__(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Run { T at[N]; };

// The neighbours at a position, in registers, for operands 0 to I. The compiler drops the loads of
// those that a routine never reads.
template <int I> struct Runs : Runs<I - 1> {
    typedef Run<typename Operand<I>::Type, VECTOR> Own;
    Own run;
    bool is_written = false;

    static DEVICE Index step(const Element& e) {
        return e.words.at[EXTENTS + (Axes::axes_before(VECTOR_GROUP + 1) - 1) * (OPERANDS + 1) + 1 + I];
    }
    DEVICE Runs(const Element& e) : Runs<I - 1>(e) {
        if constexpr (Operand<I>::SPACING == RUN) run = *(const Own*)e.at<I>();
        else {
            const Index apart = Operand<I>::SPACING == SAME ? 0 : step(e);
#pragma unroll
            for (int i = 0; i < VECTOR; i++) run.at[i] = Operand<I>::load(e.words.at[BASES + I], e.offsets[I] + i * apart);
        }
    }
    DEVICE void store(const Element& e) const {
        Runs<I - 1>::store(e);
        if (!is_written) return;
        if constexpr (Operand<I>::SPACING == RUN) *(Own*)e.at<I>() = run;
        else {
#pragma unroll
            for (int i = 0; i < VECTOR; i++) e.at<I>()[i * step(e)] = run.at[i];
        }
    }
};
template <> struct Runs<-1> {
    DEVICE Runs(const Element&) {}
    DEVICE void store(const Element&) const {}
};

// One of those neighbours, which a routine uses as it does an Element.
struct Neighbour {
    const Element& first;
    Runs<OPERANDS - 1>& runs;
    int number;

    template <int I> DEVICE auto& bits() const { return static_cast<Runs<I>&>(runs).run.at[number]; }
    template <int I> DEVICE auto get() const { return widen(bits<I>()); }
    template <int I, class T> DEVICE void set_bits(T x) const {
        bits<I>() = x;
        static_cast<Runs<I>&>(runs).is_written = true;
    }
    template <int I, class X> DEVICE void set(X x) const { set_bits<I>(To<typename Operand<I>::Type>::from(x)); }
    DEVICE I64 integer(int index) const { return first.integer(index); }
};

// Calls `visit(element, its number)` for the VECTOR neighbours from `first` on.
template <class Visit> DEVICE void visit_neighbours(const Element& first, Visit visit) {
#if VECTOR == 1
    visit(first, 0);
#else
    Runs<OPERANDS - 1> runs(first);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) visit(Neighbour{first, runs, i}, i);
    runs.store(first);
#endif
}

template <class T, int N> struct Few {
    typedef T Type;
    T at[N];
};
template <class T> DEVICE Few<T, 1> as_few(T x) { return {{x}}; }
template <class T, int N> DEVICE Few<T, N> as_few(Few<T, N> all) { return all; }

// The kinds of routine, which routines.rs reads. All are templates, so that only the one in use is
// checked against the operands. Their comments list the operands, then the numbers.

// It reads and writes its own element of each operand.
#define POINTWISE(name) template <class E> DEVICE void name(const E& e)
// It may go on from there, by AT.
#define ADDRESSING(name) POINTWISE(name)
// It gives a value to fold, whose total goes to operand 0.
#define TERM(name) template <class E> DEVICE auto name(const E& e)
// It gives so many values, and its FINISH stores what it makes of their totals.
#define TERMS(name, count) template <class E> DEVICE Few<C, count> name(const E& e)
#define FINISH(name) template <class E, class Totals> DEVICE void name##_finish(const E& e, const Totals& totals)
// Several threads run it together on a Line of line.cu.
#define LINE(name) template <class L> DEVICE void name(const L& line)
// A whole block does, so it may use barriers.
#define BLOCK(name) LINE(name)

#define IN(i) To<C>::from(e.template get<i>())
#define WHOLE(i) To<I64>::from(e.template get<i>())
#define AT(i) e.template at<i>()
#define SET(i, value) e.template set<i>(value)
#define INTEGER(i) e.integer(i)
#define NUMBER(i) __longlong_as_double(e.integer(i))
