// Runs CUDA kernels on a CPU. Blocks run in turn, and each thread of a block is a fiber that runs
// until it has to wait for others, so a thread that fails to wait reads what is not yet there.

#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;
constexpr int warpSize = 32;

namespace shim {

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

static struct Fiber {
    ucontext_t context;
    State state;
    int turn;
    double offered[2];
    char stack[1 << 16];
} fibers[1024], *current;
static ucontext_t scheduler;
static void (*kernel)(const long long*);
static const long long* arguments;

static void wait(State state) {
    current->state = state;
    swapcontext(&current->context, &scheduler);
}

static void start() {
    kernel(arguments);
    wait(DONE);
}

static void select(unsigned thread) {
    threadIdx = {thread % blockDim.x, thread / blockDim.x};
    current = fibers + thread;
}

// Release these threads if they all wait in `state`. Returns -1 if only some of them do.
static int release(unsigned first, unsigned count, State state) {
    unsigned waiting = 0;
    for (unsigned t = first; t < first + count; ++t) waiting += fibers[t].state == state;
    if (waiting < count) return waiting ? -1 : 0;
    for (unsigned t = first; t < first + count; ++t) fibers[t].state = READY;
    return 1;
}

static bool run_block(unsigned threads, bool backwards) {
    for (Fiber* fiber = fibers; fiber < fibers + threads; ++fiber) {
        if (!fiber->context.uc_stack.ss_sp) getcontext(&fiber->context);
        fiber->context.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
        makecontext(&fiber->context, start, 0);
        fiber->state = READY, fiber->turn = 0;
    }
    int released;
    do {
        for (unsigned done = 0; done < threads; done += 32) {
            const unsigned warp = backwards ? threads - 32 - done : done;
            do {
                for (unsigned lane = 0; lane < 32; ++lane) {
                    select(warp + (backwards ? 31 - lane : lane));
                    if (current->state == READY) swapcontext(&scheduler, &current->context);
                }
            } while ((released = release(warp, 32, AT_SHUFFLE)) > 0);
            if (released < 0) return false;
        }
    } while ((released = release(0, threads, AT_BARRIER)) > 0);
    return released == 0;
}

template <class... A, size_t... I>
void unpack(void (*function)(A...), const long long* words, std::index_sequence<I...>) {
    function((A)words[I]...);
}

template <class... A> void unpack(void (*function)(A...), const long long* words) {
    unpack(function, words, std::index_sequence_for<A...>());
}

}  // namespace shim

static void __syncthreads() { shim::wait(shim::AT_BARRIER); }

template <class T> T __shfl_sync(unsigned, T value, int lane) {
    const int turn = shim::current->turn ^= 1;
    shim::current->offered[turn] = value;
    shim::wait(shim::AT_SHUFFLE);
    return shim::fibers[(shim::current - shim::fibers) / warpSize * warpSize + lane].offered[turn];
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int lanes) {
    return __shfl_sync(mask, value, (shim::current - shim::fibers) % warpSize ^ lanes);
}

template <class T> T rsqrt(T value) { return 1 / sqrt(value); }

static float __int_as_float(int bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// Returns false if some threads left others waiting. Threads that never wait need no fibers.
extern "C" bool launch(void (*kernel)(const long long*), const long long* arguments,
                       unsigned blocks, unsigned x, unsigned y, bool waits, bool backwards) {
    shim::kernel = kernel, shim::arguments = arguments, blockDim = {x, y};
    for (unsigned block = 0; block < blocks; ++block) {
        blockIdx.x = backwards ? blocks - 1 - block : block;
        if (waits && !shim::run_block(x * y, backwards)) return false;
        for (unsigned thread = 0; !waits && thread < x * y; ++thread) {
            shim::select(backwards ? x * y - 1 - thread : thread);
            kernel(arguments);
        }
    }
    return true;
}
