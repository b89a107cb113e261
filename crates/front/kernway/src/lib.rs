//! Compile ONNX models to native code and run them.
