// The elements of AXI streams: data with side channels.
#ifndef KERNWAY_AP_AXI_SDATA_H
#define KERNWAY_AP_AXI_SDATA_H

#include <ap_int.h>
#include <climits>

#include "hls_stream.h"

namespace kernway {

template <class T> struct bits { static constexpr int value = sizeof(T) * CHAR_BIT; };
template <int W> struct bits<ap_int<W>> { static constexpr int value = W; };
template <int W> struct bits<ap_uint<W>> { static constexpr int value = W; };

} // namespace kernway

namespace hls {

// A side channel of no width keeps one bit, so that the two ends of a stream agree on the layout.
template <class T, size_t User = 0, size_t Id = 0, size_t Dest = 0> struct axis {
    using Type_keep = ap_uint<(kernway::bits<T>::value + 7) / 8>;

    T data;
    Type_keep keep;
    Type_keep strb;
    ap_uint<User ? User : 1> user;
    ap_uint<1> last;
    ap_uint<Id ? Id : 1> id;
    ap_uint<Dest ? Dest : 1> dest;

#define KERNWAY_ACCESSORS(field)                                                                                       \
    decltype(field) get_##field() const { return field; }                                                              \
    void set_##field(const decltype(field) &value) { field = value; }
    KERNWAY_ACCESSORS(data)
    KERNWAY_ACCESSORS(keep)
    KERNWAY_ACCESSORS(strb)
    KERNWAY_ACCESSORS(user)
    KERNWAY_ACCESSORS(last)
    KERNWAY_ACCESSORS(id)
    KERNWAY_ACCESSORS(dest)
#undef KERNWAY_ACCESSORS

    void keep_all() { keep = -1; }
};

} // namespace hls

template <int W, size_t User, size_t Id, size_t Dest> using ap_axis = hls::axis<ap_int<W>, User, Id, Dest>;
template <int W, size_t User, size_t Id, size_t Dest> using ap_axiu = hls::axis<ap_uint<W>, User, Id, Dest>;

template <int W, size_t User, size_t Id, size_t Dest> struct qdma_axis : ap_axiu<W, User, Id, Dest> {
    qdma_axis(ap_uint<W> data = 0, ap_uint<(W + 7) / 8> keep = 0, ap_uint<1> last = 0)
        : ap_axiu<W, User, Id, Dest>{data, keep, keep, 0, last, 0, 0} {}
};

namespace kernway {

template <class T, size_t User, size_t Id, size_t Dest> struct element<hls::axis<T, User, Id, Dest>> {
    static constexpr unsigned payload_bytes = sizeof(T);
    // What the side channels read as when the writer has none.
    static void prepare(hls::axis<T, User, Id, Dest> &packet) {
        packet.keep = packet.strb = -1;
        packet.user = 0, packet.last = 0, packet.id = 0, packet.dest = 0;
    }
};

template <int W, size_t User, size_t Id, size_t Dest>
struct element<qdma_axis<W, User, Id, Dest>> : element<ap_axiu<W, User, Id, Dest>> {};

} // namespace kernway

#endif
