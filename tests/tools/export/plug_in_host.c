/* Calls the `main` of a shared library, on a thread that ends after unloading it. */
#include <dlfcn.h>
#include <pthread.h>

static void *visit(void *path) {
  void *library = dlopen(path, RTLD_NOW);
  int (*run)(void);
  *(void **)&run = dlsym(library, "main");
  run();
  dlclose(library);
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t thread;
  return argc != 2 || pthread_create(&thread, NULL, visit, argv[1]) || pthread_join(thread, NULL);
}
