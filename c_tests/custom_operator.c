#include "harness.h"

/* As Scala's bindings do, the callbacks keep the creator's `op_type` as their context. */
static const char *OP_TYPE = "an_operator_that_is_found_by_its_name";
static const char *kept_name;

static int list(char ***names, const char **choice, void *context) {
    *names = (char **)choice;
    return strcmp(context, OP_TYPE) == 0;
}

static int list_arguments(char ***names, void *context) {
    static const char *arguments[] = {"data", NULL};
    return list(names, arguments, context);
}

static int list_outputs(char ***names, void *context) {
    static const char *outputs[] = {"output", NULL};
    return list(names, outputs, context);
}

static int list_states(char ***names, void *context) {
    static const char *none[] = {NULL};
    return list(names, none, context);
}

static int create_property(const char *op_type, const int count, const char **keys,
                           const char **values, struct MXCallbackList *callbacks) {
    (void)count, (void)keys, (void)values;
    typedef void (*Any)(void);
    static MXGenericCallback functions[4];
    static void *contexts[4];
    functions[kCustomOpPropListArguments] = (MXGenericCallback)(Any)list_arguments;
    functions[kCustomOpPropListOutputs] = (MXGenericCallback)(Any)list_outputs;
    functions[kCustomOpPropListAuxiliaryStates] = (MXGenericCallback)(Any)list_states;
    for (size_t i = 0; i < COUNT(contexts); i++) contexts[i] = (void *)op_type;
    *callbacks = (struct MXCallbackList){COUNT(functions), functions, contexts};
    kept_name = op_type;
    return 1;
}

TEST(the_name_of_a_custom_operator_outlasts_its_creator) {
    OpHandle custom;
    SymbolHandle symbol;
    OK(MXCustomOpRegister(OP_TYPE, create_property));
    OK(NNGetOpHandle("Custom", &custom));
    OK(MXSymbolCreateAtomicSymbol(custom, 1, (const char *[]){"op_type"}, &OP_TYPE, &symbol));
    CHECK(strcmp(kept_name, OP_TYPE) == 0);
    OK(MXSymbolFree(symbol));
}
