#include "convert.hpp"

#include "core/names.hpp"
#include "io/text.hpp"

namespace memplan::python {
namespace {

/// Takes ownership of what a function of the C API returned, or throws its error.
nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string text_of(nb::handle source) {
  std::string text;
  load(source, text);
  return text;
}

}  // namespace

void throw_wrong_type(const char* expected, nb::handle found) {
  throw Mismatch{PyExc_TypeError, std::string("expected ") + expected + ", but found " +
                                      io::shorten(nb::repr(found).c_str(), 60)};
}

void raise(const Mismatch& mismatch, const std::string& name) {
  const std::string message = name + mismatch.place + ": " + mismatch.cause;
  PyErr_SetObject(mismatch.exception_type.ptr(), to_python(message).ptr());
  throw nb::python_error();
}

nb::object exported(const char* name) { return nb::module_::import_("memplan").attr(name); }

nb::object to_python(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::object to_python(Status status) {
  return exported("Status")(to_python(std::string(to_string(status))));
}

void load(nb::handle source, std::string& text) {
  if (!nb::isinstance<nb::str>(source)) throw_wrong_type("a string", source);
  const nb::bytes bytes(
      checked(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape")));
  text.assign(bytes.c_str(), bytes.size());
}

void load(nb::handle source, Status& status) {
  for (const Status candidate :
       {Status::optimal, Status::feasible, Status::infeasible, Status::unknown}) {
    status = candidate;
    if (source.equal(to_python(candidate))) return;
  }
  throw_wrong_type("a Status", source);
}

void load(nb::handle source, Schedule& schedule) { schedule = parse_schedule(text_of(source)); }
void load(nb::handle source, Shard& shard) { shard = parse_shard(text_of(source)); }
void load(nb::handle source, Runtime& runtime) { runtime = parse_runtime(text_of(source)); }

void load(nb::handle source, bool& flag) { flag = static_cast<bool>(nb::bool_(source)); }

void load(nb::handle source, double& number) {
  if (!nb::try_cast(source, number)) throw_wrong_type("a number", source);
}

void load(nb::handle source, std::int64_t& number) {
  if (PyIndex_Check(source.ptr()) == 0) throw_wrong_type("an integer", source);
  const nb::object index = checked(PyNumber_Index(source.ptr()));
  int overflow = 0;
  number = PyLong_AsLongLongAndOverflow(index.ptr(), &overflow);
  if (overflow != 0) throw Mismatch{exported("InputError"), "the value overflows 64 bits"};
}

nb::object new_record(nb::handle type) {
  return checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type.ptr()), 0));
}

nb::handle intern(const char* text) { return checked(PyUnicode_InternFromString(text)).release(); }

void set_field(nb::handle record, nb::handle name, nb::handle value) {
  if (PyObject_GenericSetAttr(record.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
}

}  // namespace memplan::python
