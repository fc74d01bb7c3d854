// Compiled and never run: each call leaves out every argument that has a default in C++.
#include <mxnet/c_api.h>

void leave_out_default_arguments() {
    MXFuncGetInfo(0, 0, 0, 0, 0, 0, 0);
    MXCreateCachedOpEX(0, 0, 0, 0, 0);
    MXSymbolGetAtomicSymbolInfo(0, 0, 0, 0, 0, 0, 0, 0);
    MXKVStoreGetNumDeadNode(0, 0, 0);
    MXEnginePushAsync(0, 0, 0, 0, 0, 0, 0, 0);
    MXEnginePushSync(0, 0, 0, 0, 0, 0, 0, 0);
    MXEnginePushAsyncND(0, 0, 0, 0, 0, 0, 0, 0);
    MXEnginePushSyncND(0, 0, 0, 0, 0, 0, 0, 0);
}
