#include "pack/search/portfolio.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "core/random.hpp"
#include "pack/search/lineup.hpp"
#include "pack/search/parts.hpp"
#include "pack/search/team.hpp"

namespace memplan::pack {
namespace {

/// A worker's work in one round. The first rounds are short, since most parts are easy; they run on
/// the calling thread, as waking another would take longer.
constexpr Work first_round_work = 100'000;
constexpr Work parallel_round_work = 400'000;
constexpr Work last_round_work = 3'000'000;
/// Rounds on a large part are long enough for a few passes over it.
constexpr Work round_work_per_item = 1000;
/// A worker that improves the plan gets this many times the work, for this many rounds.
constexpr Work favour_factor = 6;
constexpr int favour_rounds = 8;

struct Seat {
  Role role;
  std::unique_ptr<Worker> worker;
  /// A step can outlast its round. The worker then sits out until it has paid that off.
  Work credit = 0;
  Work spent = 0;
  int favoured_rounds = 0;
  std::optional<Standing> standing;
};

/// One part and the workers on it.
struct Contest {
  Part part;
  Bytes height = 0;
  Instance instance;
  Offsets offsets;
  std::vector<Seat> seats;
  Work round_work = first_round_work;
};

class Portfolio {
 public:
  Portfolio(const Instance& instance, Offsets start, Bytes lower_bound,
            const PortfolioSettings& settings, Clock& clock)
      : instance_(&instance),
        settings_(&settings),
        clock_(&clock),
        team_(settings.threads, clock),
        result_{std::move(start), lower_bound, std::nullopt, 0},
        work_left_(settings.work) {}

  PortfolioResult run() && {
    const Bytes given_height = instance_->height(result_.offsets);
    for (Part& part : split_into_parts(*instance_, result_.offsets, goal())) {
      auto contest = std::make_unique<Contest>();
      for (const ItemIndex i : part.items) {
        contest->height = std::max(contest->height, result_.offsets[i] + instance_->items[i].size);
      }
      contest->part = std::move(part);
      open_.push_back(std::move(contest));
    }
    if (instance_->height(result_.offsets) < given_height)
      result_.winner = settings_->members.back();
    const auto lower = [](const auto& a, const auto& b) {
      return std::pair(a->height, a->part.items[0]) < std::pair(b->height, b->part.items[0]);
    };
    std::make_heap(open_.begin(), open_.end(), lower);
    while (!open_.empty() && open_.front()->height > goal() && work_left_ > 0 &&
           !clock_->expired()) {
      if (settings_->on_round) settings_->on_round(open_.front()->height, result_.lower_bound);
      std::pop_heap(open_.begin(), open_.end(), lower);
      Contest& contest = *open_.back();
      if (contest.seats.empty() && !prepare(contest)) break;
      play_round(contest);
      if (contest.height > goal()) {
        std::push_heap(open_.begin(), open_.end(), lower);
      } else {
        open_.pop_back();
      }
      if (result_.lower_bound > settings_->hopeless) {
        work_left_ = std::min(work_left_, work_when_hopeless);
      }
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] Bytes goal() const { return std::max(settings_->enough, result_.lower_bound); }

  void charge(Work work) {
    result_.spent += work;
    work_left_ -= work;
  }

  bool prepare(Contest& contest) {
    contest.instance = extract(*instance_, contest.part);
    for (const ItemIndex i : contest.part.items) contest.offsets.push_back(result_.offsets[i]);
    charge(200 * std::ssize(contest.offsets));
    const auto seats = settings_->work == unlimited_work ? settings_->threads : 0;
    for (Role& role : line_up(contest.instance, settings_->members, settings_->is_brief,
                              static_cast<std::size_t>(seats))) {
      Seat& seat = contest.seats.emplace_back();
      seat.credit = -role.delay;
      seat.role = std::move(role);
    }
    return !contest.seats.empty();
  }

  /// Against the clock, a worker with more than a thread's share would leave the others idle.
  [[nodiscard]] Work share(const Contest& contest, const Seat& seat) const {
    const Work wanted = std::max(seat.role.share, seat.favoured_rounds > 0 ? favour_factor : 1);
    if (settings_->work != unlimited_work) return wanted;
    return std::clamp<Work>(std::ssize(contest.seats) / settings_->threads, 1, wanted);
  }

  void play(Contest& contest, std::size_t index, Work work, const std::atomic<bool>& cancelled) {
    Seat& seat = contest.seats[index];
    Standing& standing =
        seat.standing.emplace(contest.instance, contest.offsets, contest.height,
                              result_.lower_bound, settings_->enough, settings_->limit);
    // One long step may take half of all that is left, and no more.
    Budget budget(std::max(work, work_left_ / 2), clock_, &cancelled);
    seat.credit += work * share(contest, seat);
    while (budget.spent() < seat.credit && !standing.is_settled() && !cancelled &&
           !clock_->expired() && budget.spend(500)) {
      if (!seat.worker) seat.worker = seat.role.hire(mix(settings_->seed) + index + 1);
      seat.worker->step(standing, budget);
    }
    seat.spent = budget.spent();
    seat.credit = std::min<Work>(0, seat.credit - seat.spent);
  }

  void play_round(Contest& contest) {
    const std::size_t count = contest.seats.size();
    const Work work =
        std::max(contest.round_work, round_work_per_item * std::ssize(contest.instance.pieces));
    contest.round_work = std::min(2 * contest.round_work, last_round_work);
    // A worker that settles the part stops only those after it. Their results are never read, so it
    // does not matter how far they got.
    std::vector<std::atomic<bool>> cancelled(count);
    const auto task = [&](std::size_t index) {
      play(contest, index, work, cancelled[index]);
      if (!contest.seats[index].standing->is_settled()) return;
      for (std::size_t later = index + 1; later < count; ++later) cancelled[later] = true;
    };
    if (work >= parallel_round_work) {
      team_.run(count, task);
    } else {
      for (std::size_t index = 0; index < count; ++index) task(index);
    }
    for (Seat& seat : contest.seats) {
      seat.favoured_rounds =
          seat.standing->improved() ? favour_rounds : std::max(0, seat.favoured_rounds - 1);
      merge(contest, seat);
      if (seat.standing->is_settled()) break;
    }
  }

  void merge(Contest& contest, const Seat& seat) {
    const Standing& standing = *seat.standing;
    charge(seat.spent);
    result_.lower_bound = std::max(result_.lower_bound, standing.lower_bound());
    if (standing.height() >= contest.height) return;
    contest.height = standing.height();
    contest.offsets = standing.best();
    result_.winner = seat.role.member;
    for (std::size_t k = 0; k < contest.offsets.size(); ++k) {
      result_.offsets[contest.part.items[k]] = contest.offsets[k];
    }
  }

  const Instance* instance_;
  const PortfolioSettings* settings_;
  Clock* clock_;
  Team team_;
  PortfolioResult result_;
  Work work_left_;
  /// A heap, with the highest part first.
  std::vector<std::unique_ptr<Contest>> open_;
};

}  // namespace

PortfolioResult run_portfolio(const Instance& instance, Offsets start, Bytes lower_bound,
                              const PortfolioSettings& settings, Clock& clock) {
  return Portfolio(instance, std::move(start), lower_bound, settings, clock).run();
}

}  // namespace memplan::pack
