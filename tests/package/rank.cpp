#include <steppe/steppe.h>

int main() {
  steppe::distributed::init();
  const steppe::Array ranks = steppe::distributed::all_reduce(steppe::ones({}));
  return ranks.item<int>() == steppe::distributed::size() ? 0 : 1;
}
