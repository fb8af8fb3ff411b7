#include "gpupart/daemon/daemon.h"

int main(int argc, char** argv) { return gpupart::DaemonMain(argc, argv); }
