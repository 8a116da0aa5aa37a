/* The calls whose answers ONNX Runtime reads as it starts. Every other call only reports success. */

#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, ALIGNMENT = 256, WARP = 32, MAJOR = 9, MINOR = 0, ANY_LIMIT = 1024 };
enum { CUDA_VERSION = 13000, CUDNN_VERSION = 91000 };
enum { WARP_ATTRIBUTE = 10, MAJOR_ATTRIBUTE = 75, MINOR_ATTRIBUTE = 76 };

/* The start of CUDA 13's cudaDeviceProp. */
struct properties {
    char name[256], uuid[16], luid[8];
    unsigned luid_mask;
    size_t memory, shared_memory;
    int registers, warp;
    size_t pitch;
    int threads, block[3], grid[3];
    size_t constant_memory;
    int major, minor;
    size_t texture_alignment, pitch_alignment;
    int processors;
};

static int answer(int *place, int value) {
    *place = value;
    return SUCCESS;
}

int cudaGetDeviceCount(int *count) { return answer(count, 1); }
int cudaGetDevice(int *index) { return answer(index, 0); }
int cudaDriverGetVersion(int *version) { return answer(version, CUDA_VERSION); }
int cudaRuntimeGetVersion(int *version) { return answer(version, CUDA_VERSION); }
int cudaStreamIsCapturing(void *stream, int *status) { return answer(status, 0); }
size_t cudnnGetVersion(void) { return CUDNN_VERSION; }

/* A handle only has to be other than null. */
int cudnnCreate(void **handle) {
    static int any;
    *handle = &any;
    return SUCCESS;
}

/* A recurrent layer asks where its weights go. */
int cudnnGetRNNWeightSpaceSize(void *handle, void *network, size_t *size) {
    *size = ALIGNMENT;
    return SUCCESS;
}

int cudnnGetTensorNdDescriptor(void *tensor, int room, int *type, int *rank, int *sizes,
                               int *strides) {
    for (int axis = 0; axis < room; axis++) sizes[axis] = strides[axis] = 1;
    return answer(rank, room);
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case WARP_ATTRIBUTE: return answer(value, WARP);
    case MAJOR_ATTRIBUTE: return answer(value, MAJOR);
    case MINOR_ATTRIBUTE: return answer(value, MINOR);
    default: return answer(value, ANY_LIMIT);
    }
}

int cudaGetDeviceProperties(struct properties *card, int device) {
    *card = (struct properties){
        .name = "No card",
        .warp = WARP,
        .threads = ANY_LIMIT,
        .major = MAJOR,
        .minor = MINOR,
        .processors = 1,
    };
    return SUCCESS;
}

/* The card's memory is the host's, so that weights have somewhere to go. */

int cudaMemGetInfo(size_t *available, size_t *total) {
    *available = *total = (size_t)16 << 30;
    return SUCCESS;
}

int cudaMalloc(void **memory, size_t size) { return posix_memalign(memory, ALIGNMENT, size); }
int cudaMallocHost(void **memory, size_t size) { return cudaMalloc(memory, size); }

int cudaFree(void *memory) {
    free(memory);
    return SUCCESS;
}

int cudaFreeHost(void *memory) { return cudaFree(memory); }
