#include "pack/search/lineup.hpp"

#include <algorithm>

#include "pack/exact/pair_search.hpp"
#include "pack/search/squeeze.hpp"

namespace memplan::pack {
namespace {

/// Up to this size, proofs that a plan above the bound is optimal are within reach.
constexpr std::size_t tiny_size = 60;
/// One dive of the exact search takes quadratic time, which on larger instances is better spent on
/// the peak and on patches: at first, and then altogether.
constexpr std::size_t small_size = 1000;
constexpr std::size_t medium_size = 5000;
/// The layered workers start one after another, since most instances need none or only one.
constexpr Work layer_delay_per_piece = 5000;
/// Filling shelves takes quadratic time, so on a huge instance it waits for a long search.
constexpr Work pairs_per_delay = 32;

template <typename Make, typename... Aims>
Role role(const Instance& instance, Member member, Make make, Aims... aim) {
  return {member, [=, on = &instance](std::uint64_t seed) { return make(*on, aim..., seed); }};
}

/// The workers for gaps, and for instances that are too large to get really tight.
void add_loose_roles(const Instance& instance, std::vector<Role>& roles) {
  const bool is_large = instance.pieces.size() > small_size;
  const Work share = is_large && instance.has_gaps ? 4 : 1;
  if (instance.has_gaps && instance.items.size() > tiny_size) {
    roles.push_back(role(instance, Member::local_search, nest_worker));
    roles.back().share = instance.has_overhangs ? 1 : share;
  }
  if (instance.has_overhangs && !instance.has_fixed && instance.items.size() > tiny_size) {
    roles.push_back(role(instance, Member::local_search, shelf_worker));
    roles.back().delay = std::ssize(instance.items) * std::ssize(instance.items) / pairs_per_delay;
  }
  if ((is_large || !instance.is_plain()) && Squeeze::suits(instance)) {
    roles.push_back(role(instance, Member::local_search, squeeze_worker));
    roles.back().share = instance.has_overhangs ? 2 * share : share;
    roles.back().delay = Squeeze::work_to_start(instance);
  }
}

std::vector<Role> all_roles(const Instance& instance, bool is_brief) {
  const auto valleys = [&](Aim aim) { return role(instance, Member::exact, valley_worker, aim); };
  const auto pairs = [&](Aim aim) { return role(instance, Member::exact, pair_worker, aim); };
  const auto blocks = [&](Aim aim) { return role(instance, Member::exact, block_worker, aim); };
  const auto layers = [&](bool has_holes, Work share, Work turn) {
    Role layered = role(instance, Member::exact, layer_worker, has_holes);
    layered.share = share;
    layered.delay = share * turn * layer_delay_per_piece * std::ssize(instance.pieces);
    return layered;
  };
  const Role peak = role(instance, Member::exact, peak_worker);
  const Role skyline = role(instance, Member::skyline, skyline_worker);
  const Role repair = role(instance, Member::local_search, repair_worker);
  const Role first_fit = role(instance, Member::local_search, first_fit_worker);
  const Role filler = instance.is_plain() ? skyline : first_fit;

  const std::size_t size = instance.pieces.size();
  const bool has_few_pairs = PairSearch::suits(instance);
  std::vector<Role> roles;
  if (instance.has_overhangs && has_few_pairs) {
    roles = {pairs(Aim::goal), first_fit,          pairs(Aim::between), peak,
             pairs(Aim::step), pairs(Aim::between)};
  } else if (instance.has_overhangs) {
    roles = {peak, first_fit, skyline, first_fit};
  } else if (size > (is_brief ? small_size : medium_size)) {
    roles = {peak, skyline, repair, filler};
  } else {
    const bool is_tiny = instance.items.size() <= tiny_size && size <= small_size;
    roles = {blocks(Aim::goal),
             valleys(Aim::between),
             repair,
             blocks(Aim::between),
             peak,
             valleys(Aim::goal),
             repair};
    if (size > small_size) std::swap(roles.front(), roles[4]);
    if (size > small_size || !instance.is_plain()) {
      roles.insert(roles.end(), {filler, repair});
      if (!is_tiny) roles.push_back(layers(false, 1, 1));
    } else {
      roles.back() = blocks(Aim::goal);
      if (!is_tiny)
        roles.insert(roles.end(), {layers(false, 4, 1), layers(true, 5, 2), layers(true, 5, 3)});
    }
    // Branching on pairs sees fixed items and alignment from above as well as from below.
    if (has_few_pairs && (is_tiny || !instance.is_plain())) roles.push_back(pairs(Aim::goal));
    if (has_few_pairs && !instance.is_plain()) roles.push_back(pairs(Aim::between));
    if (has_few_pairs && is_tiny) roles.insert(roles.end(), {valleys(Aim::step), pairs(Aim::step)});
  }
  add_loose_roles(instance, roles);
  return roles;
}

}  // namespace

std::vector<Role> line_up(const Instance& instance, const std::vector<Member>& members,
                          bool is_brief, std::size_t at_least) {
  std::vector<Role> roles = all_roles(instance, is_brief);
  std::erase_if(roles, [&](const Role& role) {
    return std::find(members.begin(), members.end(), role.member) == members.end();
  });
  if (roles.empty() && members.front() == Member::skyline) {
    roles.push_back(role(instance, Member::skyline, skyline_worker));
  }
  for (std::size_t k = 0; !roles.empty() && roles.size() < at_least; ++k) roles.push_back(roles[k]);
  return roles;
}

}  // namespace memplan::pack
