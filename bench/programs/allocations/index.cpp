// An index of words that is built and thrown away again and again, and so does little but allocate. Prints its seconds.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

int main(int count, char **arguments) {
    auto start = std::chrono::steady_clock::now();
    unsigned long random = 1, sum = 0;
    for (int round = count > 1 ? atoi(arguments[1]) : 1500; round > 0; round--) {
        std::map<std::string, std::list<std::unique_ptr<std::vector<int>>>> index;
        for (int word = 0; word < 3000; word++) {
            random = random * 6364136223846793005ul + 1;
            auto &places = index["a word of some length " + std::to_string(random >> 56)];
            places.push_back(std::make_unique<std::vector<int>>(1 + (random >> 40) % 40));
        }
        sum += index.size();
    }
    printf("%f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    return sum == 0;
}
