// The part of the vendor's number types that the firmware uses, on the processor's vector unit.
//
// An ap_fixed holds one value for each of HWNLEQ_STREAMS independent streams of symbols, so one
// call of the firmware advances them all. An ap_int holds one value that all streams share.
// Whatever cannot be done that way, such as a branch on a signal, fails to compile.
// Build with -fwrapv: intermediate results are kept modulo 2^32 or 2^64.

#ifndef HWNLEQ_FAST_TYPES_H_
#define HWNLEQ_FAST_TYPES_H_

#include <algorithm>
#include <cassert>
#include <cstdint>
#include <type_traits>

enum ap_q_mode { AP_TRN, AP_RND_CONV };
enum ap_o_mode { AP_WRAP, AP_SAT, NO_OVERFLOW };

namespace fast {

typedef int32_t Narrow __attribute__((vector_size(4 * HWNLEQ_STREAMS)));
typedef int64_t Wide __attribute__((vector_size(8 * HWNLEQ_STREAMS)));

template <int BITS> using Element = std::conditional_t<BITS <= 32, int32_t, int64_t>;
template <int BITS, bool EACH>
using Raw = std::conditional_t<EACH, std::conditional_t<BITS <= 32, Narrow, Wide>, Element<BITS>>;

template <int BITS, bool EACH, class From> Raw<BITS, EACH> resized(From x) {
    if constexpr (std::is_integral_v<From>) return Raw<BITS, EACH>{} + Element<BITS>(x);
    else return __builtin_convertvector(x, Raw<BITS, EACH>);
}

// W bits, I of them before the point, with a value for EACH stream or one for all.
template <int W, int I, bool SIGNED, bool EACH, ap_q_mode Q, ap_o_mode O> struct Word {
    static constexpr int width = W, iwidth = I, bits = W + !SIGNED, frac = W - I;
    static constexpr bool each = EACH;
    static_assert(W <= 64 || O == NO_OVERFLOW, "wider than the fast types");

    // A wrapping word wraps when it is read, so an accumulator does so once.
    Raw<bits, EACH> raw;

    Word() = default;

    template <int W2, int I2, bool S2, bool E2, ap_q_mode Q2, ap_o_mode O2>
    Word(const Word<W2, I2, S2, E2, Q2, O2> &other) {
        set<W2 + !S2, W2 - I2>(other.get());
    }

    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    Word(Integer value) {
        set<64, 0>(value);
    }

    Word(Wide values) { set<64, 0>(values); }

    Word(double); // Declared only, so that hls4ml's unused activations parse.

    Raw<bits, EACH> get() const {
        constexpr int spare = 8 * sizeof(Element<bits>) - W;
        if constexpr (O != AP_WRAP || spare == 0) return raw;
        else if constexpr (SIGNED) return raw << spare >> spare;
        else return raw & Element<bits>((1ull << W) - 1);
    }

    Raw<64, EACH> to_int64() const {
        static_assert(frac == 0);
        return resized<64, EACH>(get());
    }

    Word operator>>(int shift) const {
        Word shifted;
        shifted.raw = get() >> shift;
        return shifted;
    }

    template <class Other> Word &operator+=(const Other &other) {
        if constexpr (O == AP_WRAP && std::is_same_v<Other, Word>) raw += other.raw;
        else *this = *this + other;
        return *this;
    }

  private:
    template <int BITS, int FRAC, class From> void set(From value) {
        constexpr int dropped = FRAC - frac;
        constexpr int growth = dropped <= 0 ? -dropped : Q == AP_RND_CONV;
        constexpr int needed = std::max({bits, BITS + growth, dropped + 2});
        static_assert(-64 < dropped && dropped < 63 && (needed <= 64 || O != AP_SAT));
        constexpr Element<needed> one = 1;
        auto x = resized<needed, EACH>(value);
        if constexpr (dropped <= 0) x = x << -dropped;
        else if constexpr (Q == AP_TRN) x = x >> dropped;
        else x = (x + ((one << (dropped - 1)) - 1) + (x >> dropped & 1)) >> dropped;

        if constexpr (O == AP_SAT) {
            const auto high = resized<needed, EACH>((1ull << (bits - 1)) - 1);
            const auto low = SIGNED ? ~high : high - high;
            x = x < low ? low : x > high ? high : x;
        }
        raw = resized<bits, EACH>(x);
    }
};

template <int BITS, int FRAC, bool EACH>
using Exact = Word<BITS, BITS - FRAC, true, EACH, AP_TRN, NO_OVERFLOW>;

// The outcome of a comparison, 0 or 1.
template <bool EACH> using Truth = Word<1, 1, false, EACH, AP_TRN, NO_OVERFLOW>;

template <class T> struct is_word : std::false_type {};
template <int W, int I, bool S, bool E, ap_q_mode Q, ap_o_mode O>
struct is_word<Word<W, I, S, E, Q, O>> : std::true_type {};

template <class T> constexpr bool is_number = is_word<T>::value || std::is_integral_v<T>;
template <class A, class B>
using IfOperands =
    std::enable_if_t<is_number<A> && is_number<B> && (is_word<A>::value || is_word<B>::value), int>;

template <class A, class B> struct Operands {
    template <class T>
    using AsWord = std::conditional_t<is_word<T>::value, T,
                                      Exact<8 * sizeof(T) + std::is_unsigned_v<T>, 0, false>>;
    using X = AsWord<A>;
    using Y = AsWord<B>;
    static constexpr bool each = X::each || Y::each;
    static constexpr int frac = std::max(X::frac, Y::frac);
    using Sum = Exact<std::max(X::bits - X::frac, Y::bits - Y::frac) + frac + 1, frac, each>;
    using Product = Exact<X::bits + Y::bits, X::frac + Y::frac, each>;
};

template <class A, class B, IfOperands<A, B> = 0> auto operator*(const A &a, const B &b) {
    using Both = Operands<A, B>;
    typename Both::Product product;
    product.raw = resized<Both::Product::bits, Both::each>(typename Both::X(a).get()) *
                  resized<Both::Product::bits, Both::each>(typename Both::Y(b).get());
    return product;
}

#define HWNLEQ_SUM(op)                                                                             \
    template <class A, class B, IfOperands<A, B> = 0> auto operator op(const A &a, const B &b) {   \
        typename Operands<A, B>::Sum x = a, y = b;                                                 \
        x.raw = x.raw op y.raw;                                                                    \
        return x;                                                                                  \
    }
#define HWNLEQ_COMPARISON(op)                                                                      \
    template <class A, class B, IfOperands<A, B> = 0> auto operator op(const A &a, const B &b) {   \
        const typename Operands<A, B>::Sum x = a, y = b;                                           \
        Truth<Operands<A, B>::each> truth;                                                         \
        truth.raw = resized<1, Operands<A, B>::each>(x.raw op y.raw) & 1;                          \
        return truth;                                                                              \
    }
HWNLEQ_SUM(+)
HWNLEQ_SUM(-)
HWNLEQ_COMPARISON(<)
HWNLEQ_COMPARISON(<=)
HWNLEQ_COMPARISON(>)
HWNLEQ_COMPARISON(>=)
HWNLEQ_COMPARISON(==)
HWNLEQ_COMPARISON(!=)
#undef HWNLEQ_SUM
#undef HWNLEQ_COMPARISON

} // namespace fast

// The two choices that hwnleq_utils.h makes by a signal, made for each stream.
namespace hwnleq {

template <class T> T choose(fast::Truth<true> condition, T if_true, T if_false) {
    if_true.raw = fast::resized<T::bits, true>(condition.raw) != 0 ? if_true.raw : if_false.raw;
    return if_true;
}

template <class Result, class Entry, int BITS>
Result look_up(Entry table[], fast::Word<BITS, BITS, true, true, AP_TRN, NO_OVERFLOW> index) {
    fast::Wide found;
    for (int k = 0; k < HWNLEQ_STREAMS; k++) found[k] = table[index.raw[k]].to_int64();
    return found;
}

} // namespace hwnleq

template <int W> using ap_int = fast::Word<W, W, true, false, AP_TRN, AP_WRAP>;
template <int W> using ap_uint = fast::Word<W, W, false, false, AP_TRN, AP_WRAP>;
template <int W, int I, ap_q_mode Q = AP_TRN, ap_o_mode O = AP_WRAP, int = 0>
using ap_fixed = fast::Word<W, I, true, true, Q, O>;
template <int W, int I, ap_q_mode Q = AP_TRN, ap_o_mode O = AP_WRAP, int = 0>
using ap_ufixed = fast::Word<W, I, false, true, Q, O>;

#endif
