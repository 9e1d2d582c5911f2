#include "pack/exact/valley_search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace memplan::pack {
namespace {

constexpr std::int64_t failures_per_restart = 60;
/// An item whose top is level with the floor beside it makes one wider floor of the two.
constexpr double level_bonus = 2.5;
constexpr double blame_kept = 0.9;
/// Shares of the restarts that branch only on the lowest valleys, and that favour blamed sections.
constexpr int lowest_first_percent = 70;
constexpr int by_blame_percent = 25;
/// A caller's preference is followed with at most so many thousandths of noise.
constexpr std::int64_t most_obeying_noise = 600;

/// Run times differ by orders of magnitude between orders, and no one order suits all inputs. So
/// each restart takes one of these.
constexpr std::array<ValleySearch::Style, 6> all_styles = {{
    {.size_quarters = 4, .flush_bonus = 4, .noise = 600, .moves_per_height = 1},
    {.size_quarters = 2, .flush_bonus = 4, .noise = 600, .moves_per_height = 75},
    {.size_quarters = 2, .flush_bonus = 3, .noise = 300, .moves_per_height = 150},
    {.size_quarters = 1, .flush_bonus = 3, .noise = 300, .moves_per_height = 150},
    {.size_quarters = 1, .flush_bonus = 2, .noise = 600, .moves_per_height = 300},
    {.size_quarters = 0, .flush_bonus = 1.6, .noise = 1500, .moves_per_height = 150},
}};

double power_in_quarters(Bytes size, int quarters) {
  const double root = std::sqrt(std::sqrt(static_cast<double>(size)));
  double power = 1;
  for (int k = 0; k < quarters; ++k) power *= root;
  return power;
}

std::vector<double> or_areas(std::vector<double> preference, const Instance& instance) {
  for (std::size_t i = preference.size(); i < instance.items.size(); ++i) {
    const Item& item = instance.items[i];
    preference.push_back(static_cast<double>(item.extent) * (item.upper - item.lower));
  }
  return preference;
}

}  // namespace

ValleySearch::ValleySearch(const Instance& instance, std::uint64_t seed,
                           std::vector<double> preference, PruningRules rules)
    : instance_(&instance),
      rules_(rules),
      random_(seed),
      has_preference_(!preference.empty()),
      preference_(or_areas(std::move(preference), instance)),
      terrain_(instance, preference_),
      surveyor_(instance, terrain_, rules),
      offsets_(instance.items.size()),
      priorities_(instance.items.size()),
      blame_(instance.sections),
      count_changes_(instance.sections + 1) {}

void ValleySearch::aim(Bytes height, const Offsets& /*guide*/) {
  aim(Room::flat(*instance_, height));
}

void ValleySearch::aim(Room room) {
  room_ = std::move(room);
  restarts_ = 0;
  restart();
}

void ValleySearch::restart() {
  refuted_ = !terrain_.reset(room_);
  choices_.clear();
  candidates_.clear();
  unplaced_ = instance_->items.size();
  failures_left_ = failures_per_restart * luby(++restarts_);
  // A caller's preference is followed closely at first, and later only every other time.
  obeys_ = has_preference_ && restarts_ % 2 == 1;
  lowest_first_ = obeys_ || random_.below(100) < lowest_first_percent;
  style_ = obeys_ ? Style{.noise = std::min(50 * restarts_, most_obeying_noise)}
                  : all_styles.at(random_.below(all_styles.size()));

  const bool by_blame = !obeys_ && restarts_ > 1 && random_.below(100) < by_blame_percent;
  std::vector<double> weight_before(blame_.size() + 1);
  for (std::size_t s = 0; s < blame_.size(); ++s) {
    blame_[s] *= blame_kept;
    weight_before[s + 1] = weight_before[s] + (1 + blame_[s]);
  }
  for (std::size_t i = 0; i < priorities_.size(); ++i) {
    const Item& item = instance_->items[i];
    const double length =
        by_blame ? weight_before[item.upper] - weight_before[item.lower] : item.upper - item.lower;
    const double weight =
        obeys_ ? preference_[i] : power_in_quarters(item.extent, style_.size_quarters) * length;
    priorities_[i] = weight * static_cast<double>(1000 + random_.below(style_.noise));
  }
}

void ValleySearch::find_valleys() {
  valleys_.clear();
  for (Span run; run.upper < instance_->sections;) {
    run = {run.upper, run.upper + 1};
    const Bytes level = terrain_.floor(run.lower);
    while (terrain_.right_of(run) == level) ++run.upper;
    const Bytes rim = std::min(terrain_.left_of(run), terrain_.right_of(run));
    const bool is_finished = rim == Terrain::wall && !terrain_.has_start(run.lower);
    if (rim > level && !is_finished) valleys_.push_back({run, level, rim});
  }
}

/// With nothing to put on its floor, a valley rises.
std::optional<DeadEnd> ValleySearch::flood(const Valley& valley, Bytes level, Span reason) {
  if (level == Terrain::wall) return DeadEnd{valley.span.lower, reason};
  const std::size_t none = candidates_.size();
  choices_.push_back({valley.level, valley.span, level, reason, none, none, none});
  return std::nullopt;
}

/// Nothing can go on any of the lowest floors, so the next item rests on a higher floor or starts
/// where it is first able to. `level` is the least of the latter.
std::optional<DeadEnd> ValleySearch::flood_linked(const Valley& valley, Bytes level) {
  for (Section s = 0; s < instance_->sections; ++s) {
    if (terrain_.floor(s) > valley.level) level = std::min(level, terrain_.floor(s));
  }
  return flood(valley, level, {0, instance_->sections});
}

std::optional<DeadEnd> ValleySearch::pick_section(const Valley& valley, Choice choice,
                                                  std::optional<Pick>& pick) {
  const auto [lower, upper] = valley.span;
  std::fill(count_changes_.begin() + lower, count_changes_.begin() + upper + 1, 0);
  for (const Terrain::TileIndex t : survey_.candidates) {
    ++count_changes_[terrain_.tile(t).span.lower];
    --count_changes_[terrain_.tile(t).span.upper];
  }
  const double per_byte = 1 / (static_cast<double>(room_.height) + 1);
  bool picked = false;
  std::int32_t count = 0;
  for (Section s = lower; s < upper; ++s) {
    count += count_changes_[s];
    const bool may_rise = !survey_.forced && terrain_.slack(s) >= survey_.next_level - valley.level;
    if (count == 0 && !may_rise && !survey_.forced) return DeadEnd{s, choice.reason};
    if (count == 0) continue;
    // Few moves and little slack go first, and a single move before all.
    const int moves = count + (may_rise ? 1 : 0);
    const double slack = static_cast<double>(terrain_.slack(s)) * per_byte;
    const double score = moves + (moves > 1 ? slack * style_.moves_per_height : slack);
    if (pick && score >= pick->score) continue;
    choice.gives_up = {s, s + 1};
    choice.raised_level = may_rise ? survey_.next_level : valley.level;
    pick = {score, valley, choice};
    picked = true;
  }
  if (picked) picked_tiles_.swap(survey_.candidates);
  return std::nullopt;
}

void ValleySearch::push(const Pick& pick) {
  ranked_.clear();
  for (const Terrain::TileIndex t : picked_tiles_) {
    const Terrain::Tile& tile = terrain_.tile(t);
    if (!tile.span.meets(pick.choice.gives_up)) continue;
    double priority = priorities_[tile.item];
    for (const Bytes beside : {terrain_.left_of(tile.span), terrain_.right_of(tile.span)}) {
      if (beside > pick.valley.level) priority *= style_.flush_bonus;
      if (beside == pick.valley.level + tile.height && !obeys_) priority *= level_bonus;
    }
    ranked_.emplace_back(priority, tile.item);
  }
  std::sort(ranked_.begin(), ranked_.end(), std::greater<>());
  Choice& choice = choices_.emplace_back(pick.choice);
  choice.first = choice.next = candidates_.size();
  for (const auto& [priority, item] : ranked_) candidates_.push_back(item);
  choice.last = candidates_.size();
}

/// Pushes a Choice, or finds that there is none.
std::optional<DeadEnd> ValleySearch::choose() {
  find_valleys();
  surveyor_.refresh();
  Bytes lowest = Terrain::wall;
  for (const Valley& valley : valleys_) lowest = std::min(lowest, valley.level);
  const Span everywhere{0, instance_->sections};
  std::optional<Pick> pick;
  Valley waiting;
  Bytes waiting_level = Terrain::wall;
  for (const Valley& valley : valleys_) {
    if (lowest_first_ && valley.level > lowest) continue;
    const bool alive = surveyor_.survey(valley, room_.height, survey_);
    if (survey_.linked && valley.level > lowest) continue;
    Choice choice{.level = valley.level};
    choice.reason = survey_.linked ? everywhere : terrain_.with_neighbours(valley.span);
    if (!alive) return DeadEnd{valley.span.lower, choice.reason};
    if (!survey_.candidates.empty()) {
      if (auto dead_end = pick_section(valley, choice, pick)) return dead_end;
      if (pick && pick->score < 2) break;
    } else if (survey_.linked) {
      waiting = valley;
      waiting_level = std::min(waiting_level, survey_.flood_level);
    } else if (rules_.holes && survey_.smallest_simple <= survey_.flood_level - valley.level) {
      // The flood would leave an empty hole that a simple item could move down into.
      return DeadEnd{valley.span.lower, choice.reason};
    } else {
      return flood(valley, survey_.flood_level, choice.reason);
    }
  }
  if (!pick) return flood_linked(waiting, waiting_level);
  push(*pick);
  return std::nullopt;
}

/// Makes the latest Choice's next move.
std::optional<DeadEnd> ValleySearch::move() {
  Choice& choice = choices_.back();
  if (choice.next++ == choice.last) {
    terrain_.raise(choice.gives_up, choice.level, choice.raised_level);
    return terrain_.inspect(choice.gives_up, rules_.basins);
  }
  const ItemIndex item = candidates_[choice.next - 1];
  terrain_.place(item, choice.level);
  offsets_[item] = choice.level;
  --unplaced_;
  for (const Terrain::TileIndex t : terrain_.tiles_of(item)) {
    if (auto dead_end = terrain_.inspect(terrain_.tile(t).span, rules_.basins)) return dead_end;
  }
  return std::nullopt;
}

/// Undoes the latest move, and returns the sections that it had changed.
Span ValleySearch::take_back() {
  const Choice& choice = choices_.back();
  if (choice.next > choice.last) {
    terrain_.unraise(choice.gives_up, choice.level, choice.raised_level);
    return choice.gives_up;
  }
  const ItemIndex item = candidates_[choice.next - 1];
  terrain_.unplace(item, choice.level);
  ++unplaced_;
  return {instance_->items[item].lower, instance_->items[item].upper};
}

/// Goes back to the latest Choice that has a move left and could cure the failure. A move that
/// changed none of the reason's sections was made in a state that had failed already. Returns false
/// if there is no such Choice.
bool ValleySearch::backtrack(Span reason) {
  for (; !choices_.empty(); choices_.pop_back()) {
    Choice& choice = choices_.back();
    if (take_back().meets(reason) || !rules_.backjumping) {
      reason = choice.reason = {std::min(reason.lower, choice.reason.lower),
                                std::max(reason.upper, choice.reason.upper)};
      if (choice.has_move()) return true;
    }
    candidates_.resize(choice.first);
  }
  return false;
}

Outcome ValleySearch::run(std::int64_t failures, Budget& budget) {
  const Work per_node = 100 + (2 * Work{instance_->sections});
  while (!refuted_) {
    if (unplaced_ == 0) return Outcome::found;
    if (failures <= 0 || !budget.spend(per_node + terrain_.take_work() + surveyor_.take_work())) {
      return Outcome::unknown;
    }
    std::optional<DeadEnd> dead_end = choose();
    if (!dead_end) dead_end = move();
    for (; dead_end; dead_end = move()) {
      --failures;
      --failures_left_;
      blame_[dead_end->section] += 1;
      if (!backtrack(dead_end->reason)) {
        refuted_ = true;
        return Outcome::impossible;
      }
    }
    if (failures_left_ <= 0 && unplaced_ > 0) restart();
  }
  return Outcome::impossible;
}

}  // namespace memplan::pack
