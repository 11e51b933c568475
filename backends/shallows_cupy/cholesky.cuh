// Small triangular systems in one launch. Each right-hand side has a block, and an unknown a thread.

struct Systems {
    Index order, height, itemsize;
    const char* factors;  // Each holds the transpose of L in its upper triangle.
    const bool* solved;
    const char* from;  // Null stands for the identity, which is divided by L alone.
    Index strides[3];  // In bytes, between members, unknowns and right-hand sides.
    char* to;
};

// Find one unknown at each step, and take it out of the equations of those whose turn is later.
// The entries for several steps are loaded together, so that few steps wait for memory.
template <class T>
__device__ T sweep(T value, T scale, const T* entry, int stride, int turn, int order, T* known) {
    constexpr int STEPS = 8;
    LOOP (int first = 0; first < order; first += STEPS) {
        T entries[STEPS];
        EACH(i, STEPS) entries[i] = first + i < turn ? entry[(first + i) * stride] : 0;
        EACH(i, STEPS) {
            if (first + i == turn) known[turn] = value *= scale;
            __syncthreads();
            if (first + i < turn) value -= entries[i] * known[first + i];
        }
    }
    return value;
}

template <class T> __device__ void solve(const Systems& systems, T* known) {
    const int order = systems.order, last = order - 1;
    const bool live = threadIdx.x < order;
    const int own = live ? threadIdx.x : 0;
    const unsigned height = systems.height, member = blockIdx.x / height, side = blockIdx.x % height;
    const T* factor = reinterpret_cast<const T*>(systems.factors) + Index(member) * order * order;
    const Index* strides = systems.strides;
    const Index offset = member * strides[0] + own * strides[1] + side * strides[2];

    const T scale = 1 / factor[own * order + own];
    T value = systems.from ? *reinterpret_cast<const T*>(systems.from + offset) : own == side;
    value = sweep(value, scale, factor + own, order, live ? own : -1, order, known);
    if (systems.from) {
        const T* entry = factor + own * order + last;
        value = sweep(value, scale, entry, -1, live ? last - own : -1, order, known);
    }
    T* to = reinterpret_cast<T*>(systems.to) + Index(blockIdx.x) * order;
    if (live) to[own] = systems.solved[member] ? value : 0;
}

extern "C" __global__ void __launch_bounds__(MOST_UNKNOWNS) substitute(const Systems systems) {
    __shared__ double known[MOST_UNKNOWNS];
    if (systems.itemsize == 8) solve(systems, known);
    else solve(systems, reinterpret_cast<float*>(known));
}
