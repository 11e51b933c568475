// Cholesky factors and triangular solves of small systems, in the type T. A thread has one unknown.

struct Matrices {
    Index order;
    T* factors;  // Each gets the transpose of L in its upper triangle.
    bool* solved;
    const T* from;
    Index strides[3];  // In elements, between members, rows and columns.
};

// Each matrix has a block, which finds PANEL rows of the factor at a time. A thread keeps its own
// column of them in registers. Loads go out in batches, since each waits long for memory.
extern "C" __global__ void __launch_bounds__(MOST_FACTORISED) factorise(const Matrices matrices) {
    constexpr int PANEL = 16, BATCH = 8;
    __shared__ Pack<T, PANEL> above[MOST_FACTORISED], pivot_rows[PANEL];
    const int order = matrices.order, own = threadIdx.x;
    const Index* strides = matrices.strides;
    const T* given = matrices.from + blockIdx.x * strides[0] + own * strides[2];
    T* factor = matrices.factors + Index(blockIdx.x) * order * order;
    bool is_sound = true;

    LOOP (int top = 0; top < order; top += PANEL) {
        const bool live = top <= own && own < order;
        T column[PANEL], fetched[PANEL], next[BATCH];
        EACH(i, PANEL) column[i] = live && top + i <= own ? given[(top + i) * strides[1]] : 0;

        // Share the part of the factor that lies above the panel's diagonal.
        const int first = own / PANEL, hop = blockDim.x / PANEL, place = own % PANEL;
        __syncthreads();
        EACH(i, PANEL) {
            const bool within = first + i * hop < top && top + place < order;
            fetched[i] = within ? factor[(first + i * hop) * order + top + place] : 0;
        }
        if (live && top) EACH(s, BATCH) next[s] = factor[s * order + own];
        EACH(i, PANEL) above[first + i * hop].at[place] = fetched[i];
        __syncthreads();

        // Take away what the earlier rows account for.
        LOOP (int row = 0; live && row < top; row += BATCH) {
            T entries[BATCH];
            EACH(s, BATCH) entries[s] = next[s];
            if (row + BATCH < top) EACH(s, BATCH) next[s] = factor[(row + BATCH + s) * order + own];
            EACH(s, BATCH) {
                const Pack<T, PANEL> others = above[row + s];
                EACH(i, PANEL) column[i] = fma(-others.at[i], entries[s], column[i]);
            }
        }

        // Finish the panel's rows in turn, and take each away from those below it.
        EACH(i, PANEL) if (top + i < order) {
            if (top <= own && own < top + PANEL) pivot_rows[i].at[own - top] = column[i];
            __syncthreads();
            if (!live) continue;
            const Pack<T, PANEL> row = pivot_rows[i];
            const T scale = rsqrt(row.at[i]), found = column[i] * scale, share = found * scale;
            is_sound &= row.at[i] > 0 && row.at[i] < INF;
            EACH(j, PANEL) if (j > i) column[j] = fma(-row.at[j], share, column[j]);
            factor[(top + i) * order + own] = found;
        }
    }
    if (own == order - 1) matrices.solved[blockIdx.x] = is_sound;
}

struct Systems {
    Index order;
    const T* factors;
    const bool* solved;
    const T* from;  // Null stands for the identity, which is divided by L alone.
    Index strides[3];  // In elements, between members, unknowns and right-hand sides.
    Index height;
    T* to;
};

// One warp after another finds its unknowns, which the warps still to come take out of their
// equations. It goes from the warp of the unknown `start`: up if WAY is 1, and down if it is -1.
template <int WAY>
__device__ T sweep(T value, T scale, const T* entry, int stride, int start, int order, T* known) {
    constexpr int WARP = 32;
    const int own = threadIdx.x;
    value *= scale;
    LOOP (int first = start & -WARP; 0 <= first && first < order; first += WAY * WARP) {
        const int ahead = WAY * ((own & -WARP) - first);
        T entries[WARP];
        if (ahead >= 0) EACH(i, WARP) {
            const bool counts = WAY * (own - first - i) > 0 && own < order && first + i < order;
            entries[i] = (counts ? entry[(first + i) * stride] : 0) * scale;
        }
        if (ahead == 0) {
            EACH(turn, WARP) {
                const int i = WAY > 0 ? turn : WARP - 1 - turn;
                value = fma(-entries[i], __shfl_sync(~0u, value, i), value);
            }
            known[own] = value;
        }
        __syncthreads();
        if (ahead > 0) EACH(i, WARP) value = fma(-entries[i], known[first + i], value);
    }
    return value;
}

// Each right-hand side has a block.
extern "C" __global__ void __launch_bounds__(MOST_UNKNOWNS) substitute(const Systems systems) {
    __shared__ T known[MOST_UNKNOWNS];
    const int order = systems.order, own = threadIdx.x;
    const bool live = own < order;
    const unsigned height = systems.height;
    const unsigned member = blockIdx.x / height, side = blockIdx.x % height;
    const T* factor = systems.factors + Index(member) * order * order;
    const Index* strides = systems.strides;
    const Index offset = member * strides[0] + own * strides[1] + side * strides[2];

    const T scale = live ? 1 / factor[own * order + own] : 0;
    T value = systems.from && live ? systems.from[offset] : own == side;
    value = sweep<1>(value, scale, factor + own, order, systems.from ? 0 : side, order, known);
    if (systems.from)
        value = sweep<-1>(value, scale, factor + own * order, 1, order - 1, order, known);
    if (live) systems.to[Index(blockIdx.x) * order + own] = systems.solved[member] ? value : 0;
}
