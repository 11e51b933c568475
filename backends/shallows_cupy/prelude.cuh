// What every printed kernel starts with. It includes no header, so that it compiles quickly.

typedef long long Index;

#define INF __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fc00000)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define LOOP _Pragma("unroll 1") for

constexpr int MOST_THREADS = 512;

// Unlike fmax and fmin, these pass NaN on.
template <class T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T add(T a, T b) { return a + b; }

// Take the last digit off a number. Dividing is slow, and in a small launch there is seldom need.
__device__ inline Index last_digit(Index& number, Index base) {
    const Index whole = number;
    number = whole < base ? 0 : whole / base;
    return whole - number * base;
}

// Neighbouring elements that one instruction moves.
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };

template <class T, int N> __device__ void load(Pack<T, N>& pack, const T* from) {
    pack = *reinterpret_cast<const Pack<T, N>*>(from);
}

template <class T, int N> __device__ void gather(Pack<T, N>& pack, const T* from, Index stride) {
    EACH(w, N) pack.at[w] = from[w * stride];
}

template <class T, int N> __device__ void store(const Pack<T, N>& pack, T* to) {
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// One thread's view of the team that works on a vector. Neighbouring threads hold neighbouring
// packs: of one vector, or, if ACROSS, of different vectors. A long vector is cut into parts,
// each with a team in a block of its own.
template <bool ACROSS> struct Team {
    int rank = ACROSS ? threadIdx.y : threadIdx.x;
    int size = ACROSS ? blockDim.y : blockDim.x;
    Index vectors, vector;
    unsigned parts, part;
    bool live;  // Teams past the last vector touch no memory, but still meet at every barrier.

    __device__ Team(Index vectors, unsigned parts)
        : vectors(vectors), parts(parts), part(blockIdx.x % parts) {
        Index group = blockIdx.x / parts;
        vector = ACROSS ? group * blockDim.x + threadIdx.x : group * blockDim.y + threadIdx.y;
        live = vector < vectors;
    }

    __device__ int thread() const { return threadIdx.y * blockDim.x + threadIdx.x; }
    __device__ bool leads() const { return live && rank == 0; }

    // How far the vector goes on from `first`, as far as one trip along it needs to know.
    __device__ int ahead(Index first, Index length) const {
        return length - first < 1 << 30 ? length - first : 1 << 30;
    }

    // Leave every member with the combination of all the members' values.
    template <class T, T combine(T, T), int N>
    __device__ void reduce(Pack<T, N>& value, double* shared) const {
        const int spacing = ACROSS ? blockDim.x : 1, span = spacing * size;
        LOOP (int lanes = spacing; lanes < span && lanes < warpSize; lanes *= 2)
            EACH(w, N) value.at[w] = combine(value.at[w], __shfl_xor_sync(~0u, value.at[w], lanes));

        const int step = spacing > warpSize ? spacing : warpSize;
        if (span <= step) return;
        const int first = (thread() & -span) + (thread() & (step - 1));
        auto& values = *reinterpret_cast<T(*)[N][MOST_THREADS]>(shared);
        EACH(w, N) values[w][thread()] = value.at[w];
        __syncthreads();
        if (thread() == first) {
            LOOP (int other = first + step; other < first + span; other += step)
                EACH(w, N) value.at[w] = combine(value.at[w], values[w][other]);
            EACH(w, N) values[w][first] = value.at[w];
        }
        __syncthreads();
        EACH(w, N) value.at[w] = values[w][first];
        __syncthreads();
    }

    // Write out the short vectors that the block's threads have left in `tile`, one each. A warp
    // then fills whole sectors of memory, rather than a little of many.
    template <class P> __device__ void flush(const P* tile, void* array, Index length) const {
        const Index first = vector - threadIdx.y;
        const int count = (vectors - first < blockDim.y ? vectors - first : blockDim.y) * length;
        __syncthreads();
        LOOP (int at = threadIdx.y; at < count; at += blockDim.y)
            static_cast<P*>(array)[first * length + at] = tile[at];
    }

    // Hand this part's result to the next launch.
    template <class T, int N>
    __device__ void keep(const Pack<T, N>& value, double* partials, int reduction) const {
        if (leads()) EACH(w, N) partials[slot(reduction * N + w) + part] = value.at[w];
    }

    // Take this member's share of the results that an earlier launch kept.
    template <class T, T combine(T, T), int N>
    __device__ void resume(Pack<T, N>& value, const double* partials, int reduction) const {
        LOOP (unsigned each = rank; live && each < parts; each += size)
            EACH(w, N) {
                value.at[w] = combine(value.at[w], partials[slot(reduction * N + w) + each]);
            }
    }

    __device__ Index slot(int row) const { return (row * vectors + vector) * parts; }
};
