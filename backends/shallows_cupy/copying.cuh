// Up to MOST small copies in one launch. Each has blocks of its own, and a thread an element.

struct Copy {
    Index first_block, size, itemsize;
    char* to;
    const char* from;
    const bool* chosen;  // Null, or whether to copy each place along the first axis.
    Index extents[AXES], to_strides[AXES], from_strides[AXES];  // Strides are in bytes.
};

struct Copies { Copy at[MOST]; };

template <class T> __device__ void move(char* to, const char* from) {
    *reinterpret_cast<T*>(to) = *reinterpret_cast<const T*>(from);
}

extern "C" __global__ void copy_arrays(const Copies copies) {
    int which = 0;
    EACH(later, MOST - 1) which += copies.at[later + 1].first_block <= blockIdx.x;
    const Copy& copy = copies.at[which];
    unsigned rest = (blockIdx.x - copy.first_block) * blockDim.x + threadIdx.x;
    if (rest >= copy.size) return;

    Index to = 0, from = 0;
    unsigned place;
    EACH(turn, AXES) {
        const int axis = AXES - 1 - turn;
        place = rest % unsigned(copy.extents[axis]), rest /= unsigned(copy.extents[axis]);
        to += place * copy.to_strides[axis], from += place * copy.from_strides[axis];
    }
    if (copy.chosen && !copy.chosen[place]) return;
    if (copy.itemsize == 8) move<long long>(copy.to + to, copy.from + from);
    else if (copy.itemsize == 4) move<int>(copy.to + to, copy.from + from);
    else move<char>(copy.to + to, copy.from + from);
}
