// Small matrix products. A block makes one square of the result. Its threads are in groups, which
// share out the inner axis, and each thread of a group has SIDE by SIDE of the square's sums.

struct Factor {
    const T* at;
    Index member_stride, line_stride, inner_stride;  // In elements.
    Index lines;  // The rows of the left factor, or the columns of the right one.
};

struct Product {
    Factor left, right;
    Index inner;
    T* to;
};

constexpr int THREADS = TILE * TILE, SIDE = 4, GROUPS = SIDE * SIDE, GROUP = THREADS / GROUPS;
constexpr int LOADS = 8, SLAB = LOADS * TILE;

// A thread's part in bringing one factor to shared memory, SLAB places of the inner axis at a time.
// Neighbouring threads read neighbouring elements, whichever way the factor lies.
struct Reader {
    const T* at;
    Index hop, onward;
    int line, place, line_hop, place_hop, lines;
    T loaded[LOADS];

    __device__ Reader(const Factor& factor, unsigned member, int first_line) {
        const bool inward = factor.inner_stride == 1;
        const unsigned thread = threadIdx.x;
        line = inward ? thread / SLAB : thread % TILE, line_hop = inward ? THREADS / SLAB : 0;
        place = inward ? thread % SLAB : thread / TILE, place_hop = inward ? 0 : THREADS / TILE;
        lines = factor.lines - first_line;
        at = factor.at + member * factor.member_stride + (first_line + line) * factor.line_stride
            + place * factor.inner_stride;
        hop = line_hop * factor.line_stride + place_hop * factor.inner_stride;
        onward = SLAB * factor.inner_stride;
    }

    __device__ void load(int places) {
        EACH(i, LOADS) {
            const bool within = line + i * line_hop < lines && place + i * place_hop < places;
            loaded[i] = within ? at[i * hop] : 0;
        }
        at += onward;
    }

    template <class Slab> __device__ void store(Slab& slab) const {
        EACH(i, LOADS) {
            const unsigned to = line + i * line_hop;
            slab[place + i * place_hop][to / SIDE].at[to % SIDE] = loaded[i];
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) multiply(const Product product) {
    // The spare pack in each row spreads the stores over the banks.
    __shared__ Pack<T, SIDE> slabs[2][SLAB][TILE / SIDE + 1], shares[GROUPS][TILE][TILE / SIDE];
    const unsigned rows = product.left.lines, columns = product.right.lines;
    const unsigned across = (columns + TILE - 1) / TILE, down = (rows + TILE - 1) / TILE;
    const unsigned band = blockIdx.x / across, member = band / down;
    const unsigned left = blockIdx.x % across * TILE, top = band % down * TILE;
    Reader a(product.left, member, top), b(product.right, member, left);

    const unsigned group = threadIdx.x / GROUP;
    const unsigned y = threadIdx.x % GROUP / (TILE / SIDE), x = threadIdx.x % (TILE / SIDE);
    Pack<T, SIDE> sums[SIDE] = {};
    a.load(product.inner), b.load(product.inner);
    LOOP (int places = product.inner; places > 0; places -= SLAB) {
        a.store(slabs[0]), b.store(slabs[1]);
        __syncthreads();
        if (places > SLAB) a.load(places - SLAB), b.load(places - SLAB);
        EACH(turn, SLAB / GROUPS) {
            const int place = turn * GROUPS + group;
            const Pack<T, SIDE> u = slabs[0][place][y], v = slabs[1][place][x];
            EACH(i, SIDE) EACH(j, SIDE) sums[i].at[j] = fma(u.at[i], v.at[j], sums[i].at[j]);
        }
        if (places > SLAB) __syncthreads();
    }

    EACH(i, SIDE) shares[group][y * SIDE + i][x] = sums[i];
    __syncthreads();
    const unsigned row = threadIdx.x / TILE, column = threadIdx.x % TILE;
    T total = 0;
    EACH(each, GROUPS) total += shares[each][row][column / SIDE].at[column % SIDE];
    if (top + row < rows && left + column < columns)
        product.to[(member * rows + top + row) * columns + left + column] = total;
}
