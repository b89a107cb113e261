// hls::stream_of_blocks: a stream of arrays, each held through a lock while it is written or read.
#ifndef KERNWAY_HLS_STREAMOFBLOCKS_H
#define KERNWAY_HLS_STREAMOFBLOCKS_H

#include "hls_stream.h"

namespace hls {

template <class Block, int Depth = 2> class stream_of_blocks;
template <class Block> class read_lock;
template <class Block> class write_lock;

template <class Block> class stream_of_blocks<Block, 2> {
  public:
    stream_of_blocks(int = 2, const char *name = nullptr, const char *file = __builtin_FILE(),
                     int line = __builtin_LINE())
        : blocks_(name, file, line) {}
    ~stream_of_blocks() {
        while (blocks_.size()) delete blocks_.read();
    }

    bool empty() const { return blocks_.empty(); }
    bool full() const { return blocks_.full(); }
    void kernway_share() { blocks_.kernway_share(); }

  private:
    friend class read_lock<Block>;
    friend class write_lock<Block>;
    struct Held {
        Block block;
    };
    stream<Held *> blocks_;
};

template <class Block, int Depth> class stream_of_blocks : public stream_of_blocks<Block, 2> {
    using stream_of_blocks<Block, 2>::stream_of_blocks;
};

template <class Block> class read_lock {
  public:
    read_lock(stream_of_blocks<Block> &source) : held_(source.blocks_.read()) {}
    read_lock(const read_lock &) = delete;
    ~read_lock() { delete held_; }
    operator Block &() { return held_->block; }

  private:
    typename stream_of_blocks<Block>::Held *held_;
};

template <class Block> class write_lock {
  public:
    write_lock(stream_of_blocks<Block> &target)
        : target_(target), held_(new typename stream_of_blocks<Block>::Held()) {}
    write_lock(const write_lock &) = delete;
    ~write_lock() { target_.blocks_.write(held_); }
    operator Block &() { return held_->block; }

  private:
    stream_of_blocks<Block> &target_;
    typename stream_of_blocks<Block>::Held *held_;
};

} // namespace hls

#endif
