/* The functions of FMI 2 for co-simulation. They take as given: Values, which is all that an
 * instance remembers; update, which computes its outputs; begin, which ends initialisation;
 * advance, which lets time pass, or returns 1; slots, which describes the variable with each value
 * reference; and MODEL_GUID. The standard's types are spelt as their plain C types.
 *
 * To link several units into one program, define FMI2_FUNCTION_PREFIX for each. */

#ifndef FMI2_FUNCTION_PREFIX
#define FMI2_FUNCTION_PREFIX
#endif
#define JOIN(a, b) a##b
#define PREFIXED(prefix, name) JOIN(prefix, name)
#ifdef _WIN32
#define API(type, name) __declspec(dllexport) type PREFIXED(FMI2_FUNCTION_PREFIX, name)
#else
#define API(type, name) type PREFIXED(FMI2_FUNCTION_PREFIX, name)
#endif

enum { STATUS_OK = 0, STATUS_DISCARD = 2, STATUS_ERROR = 3, CO_SIMULATION = 1 };

/* The simulator's callbacks, of which only the first and the last are used. */
typedef struct {
    void (*log)(void *, const char *, int, const char *, const char *, ...);
    void (*unused[3])(void);
    void *environment;
} Callbacks;

typedef struct {
    Values values;
    int is_fresh;
    Callbacks callbacks;
    char name[];
} Instance;

static int fail(const Callbacks *callbacks, const char *name, const char *message) {
    if (callbacks->log) {
        callbacks->log(callbacks->environment, name, STATUS_ERROR, "logStatusError", message);
    }
    return STATUS_ERROR;
}

static int refuse(Instance *m, const char *message) {
    return fail(&m->callbacks, m->name, message);
}

static void refresh(Instance *m) {
    if (!m->is_fresh) update(&m->values);
    m->is_fresh = 1;
}

/* Where a variable is kept, or NULL if it cannot be used so. An output is brought up to date. */
static double *place(Instance *m, unsigned reference, char type, int is_set) {
    if (reference >= sizeof slots / sizeof *slots || slots[reference].type != type) {
        refuse(m, "No variable of that type has that value reference.");
        return NULL;
    }
    if (is_set && !slots[reference].is_input) {
        refuse(m, "An output cannot be set.");
        return NULL;
    }
    if (is_set) m->is_fresh = 0;
    if (!slots[reference].is_input) refresh(m);
    return (double *)((char *)&m->values + slots[reference].offset);
}

static void reset(Instance *m) {
    memset(&m->values, 0, sizeof m->values);
    for (unsigned k = 0; k < sizeof slots / sizeof *slots; k++) {
        if (slots[k].is_input) *place(m, k, slots[k].type, 1) = slots[k].start;
    }
}

API(const char *, fmi2GetTypesPlatform)(void) { return "default"; }
API(const char *, fmi2GetVersion)(void) { return "2.0"; }

API(void *, fmi2Instantiate)(const char *name, int type, const char *guid, const char *resources,
                             const Callbacks *callbacks, int is_visible, int logs) {
    if (!name || !callbacks) return NULL;
    if (type != CO_SIMULATION || !guid || strcmp(guid, MODEL_GUID)) {
        fail(callbacks, name, "This binary is a co-simulation unit with the GUID " MODEL_GUID ".");
        return NULL;
    }
    Instance *m = calloc(1, sizeof *m + strlen(name) + 1);
    if (!m) return NULL;
    m->callbacks = *callbacks;
    memcpy(m->name, name, strlen(name));
    reset(m);
    return m;
}

API(void, fmi2FreeInstance)(void *m) { free(m); }

API(int, fmi2Reset)(void *m) {
    reset(m);
    return STATUS_OK;
}

API(int, fmi2ExitInitializationMode)(void *m) {
    refresh(m);
    begin(&((Instance *)m)->values);
    return STATUS_OK;
}

API(int, fmi2DoStep)(void *m, double time, double step, int is_final) {
    refresh(m);
    if (advance(&((Instance *)m)->values, time, step)) {
        return refuse(m, "step_seconds must be positive, and time must run forwards.");
    }
    return STATUS_OK;
}

#define ACCESS(name, Array, type, is_set, statement)                                  \
    API(int, name)(void *m, const unsigned *references, size_t count, Array values) { \
        for (size_t i = 0; i < count; i++) {                                          \
            double *held = place(m, references[i], type, is_set);                     \
            if (!held) return STATUS_ERROR;                                           \
            statement;                                                                \
        }                                                                             \
        return STATUS_OK;                                                             \
    }
ACCESS(fmi2GetReal, double *, 'R', 0, values[i] = *held)
ACCESS(fmi2SetReal, const double *, 'R', 1, *held = values[i])
ACCESS(fmi2GetInteger, int *, 'E', 0, values[i] = (int)(*held + 1))
ACCESS(fmi2SetInteger, const int *, 'E', 1, *held = values[i] - 1.0)
ACCESS(fmi2GetBoolean, int *, 'B', 0, values[i] = *held > 0)
ACCESS(fmi2SetBoolean, const int *, 'B', 1, *held = values[i] != 0)
ACCESS(fmi2GetString, const char **, 'S', 0, values[i] = "")
ACCESS(fmi2SetString, const char *const *, 'S', 1, (void)values)

/* A saved state is a copy of the Values. */
static int save(void *m, const void *values, void **state) {
    if (!*state && !(*state = malloc(sizeof(Values)))) return refuse(m, "Memory has run out.");
    memcpy(*state, values, sizeof(Values));
    return STATUS_OK;
}

API(int, fmi2GetFMUstate)(void *m, void **state) {
    return save(m, &((Instance *)m)->values, state);
}

API(int, fmi2SetFMUstate)(void *m, void *state) {
    ((Instance *)m)->values = *(Values *)state;
    ((Instance *)m)->is_fresh = 0;
    return STATUS_OK;
}

API(int, fmi2FreeFMUstate)(void *m, void **state) {
    if (!state) return STATUS_OK;
    free(*state);
    *state = NULL;
    return STATUS_OK;
}

API(int, fmi2SerializedFMUstateSize)(void *m, void *state, size_t *size) {
    *size = sizeof(Values);
    return STATUS_OK;
}

API(int, fmi2SerializeFMUstate)(void *m, void *state, char *bytes, size_t size) {
    if (size < sizeof(Values)) return refuse(m, "There is too little room for the state.");
    memcpy(bytes, state, sizeof(Values));
    return STATUS_OK;
}

API(int, fmi2DeSerializeFMUstate)(void *m, const char *bytes, size_t size, void **state) {
    if (size != sizeof(Values)) return refuse(m, "That is not a state of this model.");
    *state = NULL;
    return save(m, bytes, state);
}

/* There is nothing for these to do. */
API(int, fmi2SetDebugLogging)(void *m, int logs, size_t count, const char *const *categories) {
    return STATUS_OK;
}
API(int, fmi2SetupExperiment)(void *m, int has_tolerance, double tolerance, double start,
                              int has_stop, double stop) {
    return STATUS_OK;
}
API(int, fmi2EnterInitializationMode)(void *m) { return STATUS_OK; }
API(int, fmi2Terminate)(void *m) { return STATUS_OK; }

/* The description offers none of these, but simulators look for every function. */
#define LACKING(name, ...) \
    API(int, name)(void *m, __VA_ARGS__) { return refuse(m, #name " is not supported."); }
LACKING(fmi2GetDirectionalDerivative, const unsigned *outputs, size_t output_count,
        const unsigned *inputs, size_t input_count, const double *direction, double *slopes)
LACKING(fmi2SetRealInputDerivatives, const unsigned *r, size_t n, const int *order, const double *d)
LACKING(fmi2GetRealOutputDerivatives, const unsigned *r, size_t n, const int *order, double *d)
API(int, fmi2CancelStep)(void *m) { return refuse(m, "No step is ever pending."); }
API(int, fmi2GetStatus)(void *m, int kind, int *value) { return STATUS_DISCARD; }
API(int, fmi2GetRealStatus)(void *m, int kind, double *value) { return STATUS_DISCARD; }
API(int, fmi2GetIntegerStatus)(void *m, int kind, int *value) { return STATUS_DISCARD; }
API(int, fmi2GetBooleanStatus)(void *m, int kind, int *value) { return STATUS_DISCARD; }
API(int, fmi2GetStringStatus)(void *m, int kind, const char **value) { return STATUS_DISCARD; }
