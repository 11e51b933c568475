// What every printed kernel starts with. It includes no header, so that it compiles quickly.

typedef long long Index;

#define INF __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fc00000)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

constexpr int WARP = 32;
constexpr int MOST_THREADS = 512;

// Unlike fmax and fmin, these pass NaN on.
template <class T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ T add(T a, T b) { return a + b; }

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

    __device__ bool leads() const { return live && rank == 0; }

    // Leave every member with the combination of all the members' values.
    template <class T, T combine(T, T), int N>
    __device__ void reduce(Pack<T, N>& value, double* shared) const {
        const int spacing = ACROSS ? blockDim.x : 1, span = spacing * size;
        for (int offset = spacing; offset < span && offset < WARP; offset *= 2)
            EACH(w, N) value.at[w] = combine(value.at[w], __shfl_xor_sync(~0u, value.at[w], offset));

        const int step = spacing > WARP ? spacing : WARP;
        if (span <= step) return;
        const int thread = threadIdx.y * blockDim.x + threadIdx.x;
        const int first = (thread & -span) + (thread & (step - 1));
        T* values = reinterpret_cast<T*>(shared);
        EACH(w, N) values[w * MOST_THREADS + thread] = value.at[w];
        __syncthreads();
        EACH(w, N) value.at[w] = values[w * MOST_THREADS + first];
        for (int other = first + step; other < first + span; other += step)
            EACH(w, N) value.at[w] = combine(value.at[w], values[w * MOST_THREADS + other]);
        __syncthreads();
    }

    // Hand this part's result to the next launch.
    template <class T, int N>
    __device__ void keep(const Pack<T, N>& value, double* partials, int reduction) const {
        if (leads()) EACH(w, N) partials[slot(reduction * N + w) + part] = value.at[w];
    }

    // Take this member's share of the results that an earlier launch kept.
    template <class T, T combine(T, T), int N>
    __device__ void resume(Pack<T, N>& value, const double* partials, int reduction) const {
        for (unsigned each = rank; live && each < parts; each += size)
            EACH(w, N) value.at[w] = combine(value.at[w], T(partials[slot(reduction * N + w) + each]));
    }

    __device__ Index slot(int row) const { return (row * vectors + vector) * parts; }
};
