// An application that is already a CAF cluster of three nodes, with a type and settings of its own,
// takes in a device. The nodes share this process only to keep the sample to one file.
//
//   the first   has gpubridge, and publishes a device
//   the second  compiles, uploads, launches and downloads by request, and passes the buffer on
//   the third   adopts that buffer and reads it

#include <iostream>
#include <numeric>

#include <caf/all.hpp>
#include <caf/io/middleman.hpp>

#include <gpubridge/caf/typed.hpp>
#include <gpubridge/node.hpp>

namespace gb = gpubridge;
namespace msg = gb::msg;
using device_actor = msg::typed::device;

/// The application's own message.
struct order {
  device_actor device;
  msg::claim values;
};

CAF_BEGIN_TYPE_ID_BLOCK(application, caf::first_custom_type_id)
CAF_ADD_TYPE_ID(application, (order))
CAF_END_TYPE_ID_BLOCK(application)

namespace {

using actor = caf::event_based_actor;
constexpr auto patience = std::chrono::minutes(1);

} // namespace

// All that CAF 0.17 and 1.1 spell differently.
#if CAF_MAJOR_VERSION >= 1

template <class Inspector>
bool inspect(Inspector& f, order& x) {
  return f.object(x).fields(f.field("device", x.device), f.field("values", x.values));
}

template <class Receiver, class Message>
auto ask(actor* self, const Receiver& receiver, Message content) {
  return self->mail(std::move(content)).request(receiver, patience);
}

struct own_config : caf::actor_system_config {
  own_config() {
    caf::core::init_global_meta_objects();
    caf::io::middleman::init_global_meta_objects();
    caf::init_global_meta_objects<caf::id_block::application>();
    set("caf.scheduler.max-threads", 2);
  }
};

#else

template <class Inspector>
auto inspect(Inspector& f, order& x) {
  return f(x.device, x.values);
}

template <class Receiver, class Message>
auto ask(actor* self, const Receiver& receiver, Message content) {
  return self->request(receiver, patience, std::move(content));
}

struct own_config : caf::actor_system_config {
  own_config() {
    add_message_types<caf::id_block::application>();
    set("scheduler.max-threads", 2);
  }
};

#endif

namespace {

struct config : own_config {
  config() {
    load<caf::io::middleman>();
    msg::register_types(*this);
  }
};

void give_up(const caf::error& failed) {
  std::cerr << to_string(msg::to_error(failed)) << '\n';
  std::_Exit(1);
}

caf::behavior auditor(actor* self, int start) {
  return {[self, start](const order& given) {
    auto total = self->make_response_promise();
    ask(self, given.device, msg::adopt{given.values})
        .then(
            [self, start, total, device = given.device](const msg::buffer_handle& x) {
              ask(self, device, msg::download{x})
                  .then(
                      [start, total](const msg::data& values) mutable {
                        const auto numbers = values.as<int>();
                        total.deliver(std::accumulate(numbers.begin(), numbers.end(), start));
                      },
                      give_up);
            },
            give_up);
  }};
}

void pass_on(actor* self, const device_actor& device, const msg::buffer_handle& x,
             const caf::actor& third) {
  ask(self, device, msg::share{x})
      .then(
          [self, device, third](const msg::claim& values) {
            ask(self, third, order{device, values})
                .then(
                    [](int total) { std::cout << "the third node sums them to " << total << '\n'; },
                    give_up);
          },
          give_up);
}

void square(actor* self, const device_actor& device, const msg::kernel_handle& kernel,
            const caf::actor& third) {
  ask(self, device, msg::upload{msg::data::of<int>({1, 2, 3, 4})})
      .then(
          [self, device, kernel, third](const msg::buffer_handle& x) {
            // One actor's requests run in order, so the download need not wait for the launch's
            // reply.
            ask(self, device, msg::launch{kernel, {.block = {4}}, {x}})
                .then([](msg::done) {}, give_up);
            ask(self, device, msg::download{x})
                .then(
                    [self, device, x, third](const msg::data& squares) {
                      std::cout << "the second node gets " << caf::deep_to_string(squares.as<int>())
                                << '\n';
                      pass_on(self, device, x, third);
                    },
                    give_up);
          },
          give_up);
}

void worker(actor* self, const device_actor& device, const caf::actor& third) {
  const gb::source code{"__global__ void square(int* x) { x[threadIdx.x] *= x[threadIdx.x]; }"};
  ask(self, device, msg::compile{code, "square"})
      .then([self, device,
             third](const msg::kernel_handle& kernel) { square(self, device, kernel, third); },
            give_up);
}

/// The handle that the node `to` has for an actor of another.
template <class Handle>
Handle seen_from(caf::actor_system& to, const Handle& local) {
  const auto port = local.home_system().middleman().publish(local, 0, "127.0.0.1");
  return to.middleman().remote_actor<Handle>("127.0.0.1", port.value()).value();
}

} // namespace

int main(int argc, char** argv) {
  std::array<config, 3> configs;
  caf::actor_system first(configs[0]);
  caf::actor_system second(configs[1]);
  caf::actor_system third(configs[2]);

  const auto device =
      msg::typed::spawn_device(first, argc > 1 ? gb::connect(argv[1]) : gb::embedded());
  const auto audit = third.spawn(auditor, 0);
  second.spawn(worker, seen_from(second, device), seen_from(second, audit));
  second.await_all_actors_done();

  caf::anon_send_exit(audit, caf::exit_reason::user_shutdown);
  caf::anon_send_exit(device, caf::exit_reason::user_shutdown);
}
